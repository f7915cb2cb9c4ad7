#pragma once

#include <string>
#include <string_view>

#include "opencl/layout.hpp"
#include "opencl/plan.hpp"

namespace subtile::opencl {

/// One kernel's program: defines, then embedded files.
struct Source {
  /// The kernel function.
  const char* name;
  std::string text;
};

Source product_source(const Layout& layout, const Variant& variant, const WorkShape& shape);
Source dequantize_source(const Layout& layout);
Source stage_source();
Source finish_source();
Source sort_source();
/// `name` is one of the kernels in `kernels/peak.cl`.
Source peak_source(const char* name, int lanes, int steps, int chains);

}  // namespace subtile::opencl
