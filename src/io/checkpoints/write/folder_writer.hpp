#pragma once

#include <string>

#include "io/checkpoints/write/plan.hpp"
#include "io/save.hpp"

namespace subtile::io {

/// Writes a model into a new or empty folder: the weights, in shards if they are large,
/// `config.json`, and the tokenizer and other small files from beside the origin's configuration.
/// Throws if the folder exists and is not empty.
void write_folder(const std::string& path, const Output& output, const FolderPlan& plan);

}  // namespace subtile::io
