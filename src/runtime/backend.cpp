#include "runtime/backend.hpp"

#include "base/fail.hpp"

namespace subtile {

void fail_unknown_plan(const Prepared& prepared, const Problem& problem) {
  fail("plan '{}' is not legal for this product; explain lists those that are, such as '{}'",
       problem.plan, prepared.plans(problem).front());
}

}  // namespace subtile
