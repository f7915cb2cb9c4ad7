#pragma once

// Shapes, sub-byte numbers and packed arrays, for host and device code in C++17.

#include "subtile/core/aligned_size.hpp"
#include "subtile/core/bank_conflicts.hpp"
#include "subtile/core/offset.hpp"
#include "subtile/core/shape.hpp"
#include "subtile/core/swizzle.hpp"
