#pragma once

// Codecs work in f32, which holds neither the values of f64 nor all 32- and 64-bit integers.

#include <cstdint>
#include <span>

#include <subtile/tensor.hpp>

namespace subtile {

/// Whether the format has values that f32 lacks.
bool is_wide(const Format& format);

/// One row of a dense tensor on the CPU, exactly: `long double` holds every such value.
void read_exactly(const Tensor& tensor, std::int64_t row, std::span<long double> values);

/// `quantize` between plain elements of which either kind may be wide. Throws, naming its place,
/// for a value beyond the format's range.
Tensor convert_wide(const Tensor& source, const Format& format);

}  // namespace subtile
