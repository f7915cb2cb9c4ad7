#include "cuda/plan/plan.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"

namespace subtile::cuda {
namespace {

constexpr std::string_view kDequantizes = "dequantize/";

/// Reads `label` off the front of a name.
bool take(std::string_view& name, std::string_view label) {
  if (!name.starts_with(label)) return false;
  name.remove_prefix(label.size());
  return true;
}

/// The same with the number after it.
bool take(std::string_view& name, std::string_view label, int& number) {
  if (!take(name, label)) return false;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), number);
  name = {end, name.end()};
  return error == std::errc();
}

/// Reads the name of a row of `table`, up to the next slash.
bool take_row(std::string_view& name, const auto& table, int& index) {
  const std::string_view word = name.substr(0, name.find('/'));
  const auto found = std::ranges::find_if(table, [&](const auto& row) { return row.name == word; });
  index = static_cast<int>(found - table.begin());
  name.remove_prefix(word.size());
  return found != table.end();
}

}  // namespace

std::string name_of(const Plan& plan) {
  std::string name =
      fmt::format("{}{}/warps{}x{}/stages{}/{}{}/blocks{}", plan.dequantizes ? kDequantizes : "",
                  kConfigs.at(plan.config).name, plan.row_warps, plan.k_warps, plan.stages,
                  plan.stream_k != 0 ? "streamk" : "splitk",
                  plan.stream_k != 0 ? plan.stream_k : plan.split_k, plan.blocks);
  if (plan.scheduler != 0) name += fmt::format("/{}", kSchedulers.at(plan.scheduler).name);
  return name;
}

std::optional<Plan> parse_plan(std::string_view name) {
  Plan plan{.dequantizes = take(name, kDequantizes)};
  const bool is_whole =
      take_row(name, kConfigs, plan.config) && take(name, "/warps", plan.row_warps) &&
      take(name, "x", plan.k_warps) && take(name, "/stages", plan.stages) &&
      (take(name, "/splitk", plan.split_k) || take(name, "/streamk", plan.stream_k)) &&
      take(name, "/blocks", plan.blocks) &&
      (!take(name, "/") || take_row(name, kSchedulers, plan.scheduler)) && name.empty();
  return is_whole ? std::optional(plan) : std::nullopt;
}

}  // namespace subtile::cuda
