#pragma once

// Keeps the command from writing into what it reads.

#include <span>
#include <string>

#include <subtile/model.hpp>

namespace subtile::cli {

/// Puts /dev/null on each standard stream that is closed. Otherwise the next file to be opened
/// would get its number, and the command would print into that.
void occupy_closed_streams();

/// Throws if standard output or error is one of the files, as after `>> model.gguf`. In the second
/// case it first sends standard error to /dev/null.
void refuse_printing_into(std::span<const std::string> paths);

/// `load`, for a model that the command does not print into.
Model load_input(const std::string& path, const LoadOptions& options = {});

/// Throws if `output` is one of the model's files, under any name.
void refuse_replacing(const Model& input, const std::string& output);

}  // namespace subtile::cli
