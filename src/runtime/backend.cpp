#include "runtime/backend.hpp"

#include "base/fail.hpp"

namespace subtile {

void fail_unknown_plan(const Multiplicand& weights, const Problem& problem) {
  fail("plan '{}' is not legal for this product; explain lists those that are, such as '{}'",
       problem.plan, weights.plans(problem).front());
}

}  // namespace subtile
