// Stands in for Khronos's retired <CL/cl.hpp>: the names of subtile::cl, as ::cl.
// Programs test for this guard, so it is not `#pragma once`.
#ifndef CL_HPP_
#define CL_HPP_

// Programs rely on these coming along.
#include <cstdlib>
#include <cstring>
#include <exception>
#include <iterator>
#include <limits>
#include <string>
#include <utility>
#include <vector>

// A program may have declared its own VECTOR_CLASS or STRING_CLASS inside ::cl.
#if defined(__USE_DEV_VECTOR) || defined(__USE_DEV_STRING)
namespace cl {}
namespace subtile {
namespace cl {
using namespace ::cl;
}
}  // namespace subtile
#endif

#include "subtile/cl.hpp"

// Not a namespace alias, because programs add helpers of their own to ::cl.
namespace cl {
using namespace ::subtile::cl;
}

#endif  // CL_HPP_
