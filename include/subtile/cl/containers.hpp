// Chooses VECTOR_CLASS and STRING_CLASS, the containers that the interface takes and returns.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "subtile/cl/detail/config.hpp"

#if defined(__USE_DEV_VECTOR)
// The program supplies a contiguous template with size, [], push_back and clear.
#elif defined(__NO_STD_VECTOR)
#include "subtile/cl/fixed_vector.hpp"
#define VECTOR_CLASS subtile::cl::vector
#else
#define VECTOR_CLASS std::vector
#endif

#if defined(__NO_STD_STRING) && !defined(__USE_DEV_STRING)
#include "subtile/cl/plain_string.hpp"
#endif

SUBTILE_CL_BEGIN_NAMESPACE

#if defined(__USE_DEV_STRING)
// The program supplies a type that is made from a C string and has c_str.
#elif defined(__NO_STD_STRING)
using STRING_CLASS = string;
#else
using STRING_CLASS = std::string;
#endif

namespace detail {

/// CL_SUCCESS if the vector can hold `count` elements.
template <typename Vector>
cl_int room_for(const Vector& /*elements*/, std::size_t /*count*/) {
  return CL_SUCCESS;
}

#if defined(__NO_STD_VECTOR) && !defined(__USE_DEV_VECTOR)
template <typename T, unsigned int kCapacity>
cl_int room_for(const vector<T, kCapacity>& /*elements*/, std::size_t count) {
  return count <= kCapacity ? CL_SUCCESS : CL_MEM_OBJECT_ALLOCATION_FAILURE;
}
#endif

template <typename Vector>
cl_uint count_of(const Vector* elements) {
  return elements ? static_cast<cl_uint>(elements->size()) : 0;
}

/// A vector's elements as the C calls want them: null if there are none.
template <typename Vector>
auto array_of(Vector* elements) -> decltype(&(*elements)[0]) {
  return count_of(elements) != 0 ? &(*elements)[0] : nullptr;
}

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
