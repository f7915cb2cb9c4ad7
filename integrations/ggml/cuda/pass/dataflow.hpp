#pragma once

#include <algorithm>
#include <vector>

#include "ggml/cuda/pass/program.hpp"

namespace subtile::ggml::cuda {

/// Who reads and writes each value of a program, kept true while steps are replaced. Every rule of
/// fusion asks its questions here, so this class alone decides what may be fused away or moved.
///
/// It speaks of values and never of addresses. Whether two values can still share the memory that
/// ggml gave them is decided afterwards, by `place`.
class Dataflow {
 public:
  explicit Dataflow(Program& program) : program_(program), uses_(program.values.size()) {
    for (int index = 0; index < size(); ++index) count(index, 1);
  }

  int size() const { return static_cast<int>(program_.steps.size()); }

  /// The step at `index` if it is of that kind, and otherwise null. An index may be -1.
  template <class Kind>
  const Kind* get(int index) const {
    return index < 0 || index >= size() ? nullptr : std::get_if<Kind>(&program_.steps[index]);
  }
  const Step& operator[](int index) const { return program_.steps[index]; }

  void replace(int index, const Step& step) {
    count(index, -1);
    program_.steps[index] = step;
    count(index, 1);
  }
  void erase(int index) { replace(index, Erased()); }

  /// Replaces the step at `index` by one that also does the work of the step at `absorbed`.
  void merge(int index, int absorbed, const Step& step) {
    erase(absorbed);
    replace(index, step);
  }

  /// The one step that gives the operand's value all of its contents, or -1.
  int writer(const Operand& operand) const {
    if (!operand || !program_.values[operand.value].is_computed) return -1;
    return uses_[operand.value].writes == 1 ? uses_[operand.value].last_write : -1;
  }

  int reads(const Operand& operand) const { return uses_[operand.value].reads; }

  /// Whether the value is written once, and read by `expected` operands and by nobody outside.
  bool is_temporary(const Operand& operand, int expected = 1) const {
    return writer(operand) >= 0 && program_.values[operand.value].is_private &&
           reads(operand) == expected;
  }

  /// Whether no step from `index` on writes the operand's value.
  bool is_settled(const Operand& operand, int index) const {
    return !operand || uses_[operand.value].last_write < index;
  }

  /// The step that computes a temporary which only the step at `reader` reads, if it can be delayed
  /// until then; or -1.
  int producer(const Operand& operand, int reader, int reads = 1) const {
    if (!is_temporary(operand, reads)) return -1;
    const int index = writer(operand);
    bool can_wait = index < reader;
    // This also rules out a reader that works in place on one of those inputs.
    for_each_input(program_.steps[index],
                   [&](const Operand& input) { can_wait &= is_settled(input, index); });
    return can_wait ? index : -1;
  }

  /// A new temporary, dense and of the given type and shape.
  Operand make_value(ggml_type type, const Operand& shape) {
    const Operand operand =
        reshaped_like({.type = type, .value = static_cast<int>(uses_.size())}, shape);
    program_.values.push_back({.bytes = operand.ne[3] * operand.nb[3]});
    uses_.emplace_back();
    return operand;
  }

  /// Whether the readers of a dense temporary can follow if its rows move apart or together: each
  /// must cross from row to row by whole rows, and read only the first `row_bytes` of any.
  bool can_move_rows(const Operand& rows, std::int64_t row_bytes) const {
    if (!is_temporary(rows, reads(rows)) || !is_dense(rows) || rows.offset != 0) return false;
    const std::int64_t stride = rows.ne[0] * rows.nb[0];
    bool fits = true;
    for_each_reader(rows, [&](const Operand& reader) {
      std::int64_t end = reader.offset % stride + rows.nb[0];
      for (int dimension = 0; dimension < 4; ++dimension) {
        const std::int64_t step = reader.nb[dimension];
        if (step % stride != 0) end += (reader.ne[dimension] - 1) * step;
      }
      fits &= end <= row_bytes && reader.type == rows.type;
    });
    return fits;
  }

  /// Makes those readers read `target`, whose rows lie `target.nb[1]` apart.
  void move_rows(const Operand& rows, const Operand& target) {
    const std::int64_t stride = rows.ne[0] * rows.nb[0];
    for_each_reader(rows, [&](Operand& reader) {
      reader.value = target.value;
      reader.offset =
          target.offset + reader.offset / stride * target.nb[1] + reader.offset % stride;
      for (int dimension = 1; dimension < 4; ++dimension) {
        std::int64_t& step = reader.nb[dimension];
        if (step % stride == 0) step = step / stride * target.nb[1];
      }
    });
    uses_[target.value].reads += uses_[rows.value].reads;
    uses_[rows.value].reads = 0;
  }

 private:
  struct Uses {
    int reads = 0;
    int writes = 0;
    int last_write = -1;
  };

  void count(int index, int sign) {
    Step& step = program_.steps[index];
    for_each_input(step, [&](const Operand& input) { uses_[input.value].reads += sign; });
    for_each_output(step, [&](const Operand& output) {
      Uses& uses = uses_[output.value];
      uses.writes += sign;
      uses.last_write = uses.writes == 0 ? -1 : std::max(uses.last_write, index);
    });
  }

  template <class Visit>
  void for_each_reader(const Operand& written, Visit visit) const {
    int left = reads(written);
    for (int index = writer(written) + 1; left > 0 && index < size(); ++index) {
      for_each_input(program_.steps[index], [&](Operand& input) {
        if (input.value != written.value) return;
        --left;
        visit(input);
      });
    }
  }

  Program& program_;
  std::vector<Uses> uses_;
};

}  // namespace subtile::ggml::cuda
