#pragma once

// Shapes, sub-byte numbers and packed arrays, for host and device code in C++17.

#include "subtile/core/aligned_size.hpp"
#include "subtile/core/array.hpp"
#include "subtile/core/bank_conflicts.hpp"
#include "subtile/core/bit_cast.hpp"
#include "subtile/core/integer_subbyte.hpp"
#include "subtile/core/narrow_float.hpp"
#include "subtile/core/offset.hpp"
#include "subtile/core/packed_span.hpp"
#include "subtile/core/shape.hpp"
#include "subtile/core/swizzle.hpp"
#include "subtile/numeric/convert_array.hpp"
#include "subtile/numeric/float_fields.hpp"
#include "subtile/numeric/integer_fields.hpp"
#include "subtile/numeric/pair.hpp"
