#pragma once

// What each family of codecs gives to the table of formats, and what they all use.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "formats/codec.hpp"
#include "formats/safetensors/layouts.hpp"

namespace subtile {

using CodecPointer = std::shared_ptr<const Codec>;

std::vector<CodecPointer> element_codecs();
std::vector<CodecPointer> fp4_codecs();
namespace ggml {
std::vector<CodecPointer> block_codecs();
}

std::string name_of(const IntegerLayout& layout);
std::string name_of(const Fp8Layout& layout);
std::string name_of(const BitsAndBytesLayout& layout);

/// The codec of the layout that a lower-case name spells, or null if it spells none.
CodecPointer parse_layout(std::string_view name);

/// A lowering whose rows come from `lower_row(row, target)`.
template <class LowerRow>
std::unique_ptr<Lowering> make_lowering(LoweredMatrix matrix, LowerRow lower_row) {
  struct Adapter final : Lowering {
    Adapter(LoweredMatrix lowered, LowerRow function)
        : Lowering(std::move(lowered)), call(std::move(function)) {}
    void lower_row(std::int64_t row, LoweredRow& target) const override { call(row, target); }
    LowerRow call;
  };
  return std::make_unique<Adapter>(std::move(matrix), std::move(lower_row));
}

/// The shape of a matrix that keeps its columns where they are.
inline LoweredMatrix lowered_in_order(const Encoding& encoding, const PackedMatrix& matrix) {
  return {encoding, matrix.rows, matrix.columns, matrix.columns};
}

/// The decoded values as dense f32, for what no narrower encoding holds. Borrows the codec.
std::unique_ptr<Lowering> lower_to_f32(const Codec& codec, const PackedMatrix& matrix);

}  // namespace subtile
