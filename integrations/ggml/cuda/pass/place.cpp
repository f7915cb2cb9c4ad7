#include "ggml/cuda/pass/place.hpp"

#include <ggml-backend-impl.h>

#include <algorithm>
#include <climits>

namespace subtile::ggml::cuda {
namespace {

constexpr std::int64_t kAlignment = 256;

/// Bytes that a value holds until the step at `last_use` has run.
struct Tenancy {
  std::int64_t start = 0;
  std::int64_t stop = 0;
  int last_use = 0;
  int value = 0;
};

std::int64_t address_of(const Value& value) {
  return reinterpret_cast<std::intptr_t>(value.tensor->data);
}

/// Whether each thread of the step reads its elements of `value` before it writes the same bytes.
bool runs_in_place(Step& step, const Operand& y, int value, const std::vector<Value>& values) {
  const auto* map = std::get_if<Map>(&step);
  const auto* heads = std::get_if<Heads>(&step);
  bool is_safe = std::holds_alternative<Norm>(step) || std::holds_alternative<Softmax>(step) ||
                 (heads != nullptr && !heads->cells) ||
                 (map != nullptr && (map->addressing == Map::Addressing::kPlain ||
                                     map->addressing == Map::Addressing::kBias));
  for_each_input(step, [&](const Operand& input) {
    if (input.value != value) return;
    is_safe &= address_of(values[value]) + input.offset == address_of(values[y.value]) + y.offset &&
               input.type == y.type && has_same_shape(input, y) &&
               std::ranges::equal(input.nb, y.nb);
  });
  return is_safe;
}

class Placer {
 public:
  explicit Placer(Program& program)
      : program_(program), last_uses_(program.values.size(), -1), is_placed_(last_uses_.size()) {
    for (int index = 0; index < std::ssize(program.steps); ++index) {
      const int end = end_of_launch(index);
      for_each_operand(program.steps[index],
                       [&](const Operand& operand) { last_uses_[operand.value] = end; });
    }
    for (int number = 0; number < std::ssize(program.values); ++number) {
      const Value& value = program.values[number];
      if (value.is_computed) {
        if (!value.is_private) last_uses_[number] = INT_MAX;
        continue;
      }
      is_placed_[number] = true;
      // Only a compute buffer's memory is ever reused.
      const ggml_backend_buffer* buffer = value.tensor->buffer;
      if (last_uses_[number] >= 0 && buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
        at_home_.push_back(home_of(number));
      }
    }
  }

  void run() {
    std::vector<int> away;
    for (int index = 0; index < std::ssize(program_.steps); ++index) {
      const auto has_ended = [&](const Tenancy& tenancy) { return tenancy.last_use < index; };
      std::erase_if(at_home_, has_ended);
      std::erase_if(in_arena_, has_ended);
      for_each_output(program_.steps[index], [&](const Operand& y) {
        if (is_placed_[y.value]) return;
        is_placed_[y.value] = true;
        const Value& value = program_.values[y.value];
        const bool stays = value.tensor != nullptr && is_home_free(y, index);
        if (!stays) put_in_arena(y.value);
        if (stays || !value.is_private) at_home_.push_back(home_of(y.value));
        if (!stays && !value.is_private) away.push_back(y.value);
      });
    }
    for (const int number : away) copy_home(number);
  }

 private:
  int end_of_launch(int index) const {
    while (index + 1 < std::ssize(program_.steps) && joins_previous(program_.steps[index + 1])) {
      ++index;
    }
    return index;
  }

  Tenancy home_of(int number) const {
    const Value& value = program_.values[number];
    return {address_of(value), address_of(value) + value.bytes, last_uses_[number], number};
  }

  bool is_home_free(const Operand& y, int index) {
    Step& step = program_.steps[index];
    const bool is_alone = !joins_previous(step) && end_of_launch(index) == index;
    const Tenancy wanted = home_of(y.value);
    return std::ranges::all_of(at_home_, [&](const Tenancy& held) {
      return held.stop <= wanted.start || wanted.stop <= held.start ||
             (is_alone && held.last_use == index &&
              runs_in_place(step, y, held.value, program_.values));
    });
  }

  /// Takes the first gap that is large enough.
  void put_in_arena(int number) {
    Value& value = program_.values[number];
    const std::int64_t bytes = (value.bytes + kAlignment - 1) / kAlignment * kAlignment;
    std::int64_t start = 0;
    auto next = in_arena_.begin();
    for (; next != in_arena_.end() && next->start < start + bytes; ++next) start = next->stop;
    in_arena_.insert(next, {start, start + bytes, last_uses_[number], number});
    value.arena_offset = start;
    program_.arena_bytes = std::max(program_.arena_bytes, start + bytes);
  }

  void copy_home(int number) {
    Value home = program_.values[number];
    home.arena_offset = -1;
    const Operand source = reshaped({.type = GGML_TYPE_I8, .value = number}, home.bytes);
    Map copy{.y = source, .a = source};
    if (home.bytes % 4 == 0) copy.y = copy.a = reshaped({.value = number}, home.bytes / 4);
    copy.y.value = static_cast<int>(program_.values.size());
    program_.values.push_back(home);
    program_.steps.emplace_back(copy);
  }

  Program& program_;
  std::vector<int> last_uses_;
  std::vector<bool> is_placed_;
  std::vector<Tenancy> at_home_;
  std::vector<Tenancy> in_arena_;  ///< In the order of their addresses.
};

}  // namespace

void place(Program& program) { Placer(program).run(); }

void bind(Program& program, std::byte* arena) {
  std::vector<bool> is_written(program.values.size());
  for (Step& step : program.steps) {
    for_each_output(step, [&](const Operand& y) { is_written[y.value] = true; });
  }
  for (Step& step : program.steps) {
    for_each_operand(step, [&](Operand& operand) {
      const Value& value = program.values[operand.value];
      std::byte* const start = value.arena_offset >= 0
                                   ? arena + value.arena_offset
                                   : static_cast<std::byte*>(value.tensor->data);
      operand.data = start + operand.offset;
      operand.is_constant = !is_written[operand.value];
    });
  }
}

}  // namespace subtile::ggml::cuda
