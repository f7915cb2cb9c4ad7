#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/containers/stored_array.hpp"

namespace subtile::io {

/// Whether a tensor's module lies inside a numbered one, as `layers.3.mlp.up_proj` does.
bool is_in_block(std::string_view tensor_name);

/// The modules that a folder's reader must leave as they are.
///
/// Names alone would miss some: a tied output layer has no tensor to be found by, and a loader may
/// add to the front of a stored name or change it. So they are also given as regular expressions,
/// to be matched from the start of a module's name, each after `regex_prefix`.
std::set<std::string> plain_layers(const std::vector<PlannedTensor>& tensors,
                                   std::string_view regex_prefix);

}  // namespace subtile::io
