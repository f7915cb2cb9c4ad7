#include "cuda/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace subtile::cuda {

double estimate_microseconds(const Plan& plan, const Task& task, const Card& card) {
  const Config& config = kConfigs[plan.config];
  const Footprint footprint = footprint_of(plan, task, card);
  const double blocks = divide_up(footprint.patches() * plan.split, card.multiprocessors);
  const double turns = divide_up(task.geometry.tile_columns, plan.split * plan.k_warps);
  const double strip =
      (config.has_teams() ? 30 + config.tokens : 35 + 1.7 * config.tokens * config.x_parts());
  const double busy = blocks * turns * plan.k_warps * footprint.patch_rows / 16 * strip / 1700;
  const double chain = std::ceil(blocks / footprint.resident_blocks) * (1 + turns * 0.3);
  return std::max({busy, chain, task.geometry.bytes() / 3e6}) + 2.5 + (plan.split > 1 ? 0.5 : 0);
}

}  // namespace subtile::cuda
