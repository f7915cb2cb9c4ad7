#include "io/checkpoints/write/plain_layers.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "io/checkpoints/write/plan.hpp"

namespace subtile::io {
namespace {

/// Where the first number between two dots starts in a module's name, or `npos`.
std::size_t block_number_in(std::string_view module) {
  for (std::size_t dot = module.find('.'); dot != module.npos; dot = module.find('.', dot + 1)) {
    const std::size_t end = module.find_first_not_of("0123456789", dot + 1);
    if (end != module.npos && end > dot + 1 && module[end] == '.') return dot + 1;
  }
  return module.npos;
}

std::string escaped(std::string_view name) {
  std::string text;
  for (const char letter : name) {
    if (std::string_view(R"(\.^$*+?()[]{}|)").find(letter) != name.npos) text += '\\';
    text += letter;
  }
  return text;
}

/// The endings of a name after each of its dots, the shortest first.
std::vector<std::string> endings_of(const std::string& module) {
  std::vector<std::string> endings;
  for (std::size_t at = module.size(); at-- > 0;) {
    if (at == 0 || module[at - 1] == '.') endings.push_back(module.substr(at));
  }
  return endings;
}

}  // namespace

bool is_in_block(std::string_view tensor_name) {
  return block_number_in(tensor_name.substr(0, tensor_name.rfind('.'))) != tensor_name.npos;
}

std::set<std::string> plain_layers(const std::vector<PlannedTensor>& tensors,
                                   std::string_view regex_prefix) {
  std::set<std::string> packed_endings;
  std::string packed_outside;
  bool has_packed_blocks = false;
  for (const PlannedTensor& tensor : tensors) {
    if (!is_layer_weight(tensor) || !tensor.format.is_quantized()) continue;
    for (std::string& ending : endings_of(layer_of(tensor)))
      packed_endings.insert(std::move(ending));
    has_packed_blocks |= is_in_block(tensor.name);
    if (!is_in_block(tensor.name)) packed_outside += fmt::format("|{}$", escaped(layer_of(tensor)));
  }

  std::set<std::string> layers;
  if (!packed_endings.contains("lm_head")) layers.emplace("lm_head");
  if (has_packed_blocks)
    layers.insert(fmt::format(R"({}(?!.*\.\d+\.{}).*)", regex_prefix, packed_outside));
  for (const PlannedTensor& tensor : tensors) {
    if (!is_layer_weight(tensor) || tensor.format.is_quantized()) continue;
    layers.insert(layer_of(tensor));
    if (!is_in_block(tensor.name)) continue;
    // Transformers calls some models' gates so.
    if (tensor.name.ends_with(".gate.weight") && !packed_endings.contains("router"))
      layers.insert(fmt::format(R"({}.*\.router$)", regex_prefix));
    const std::vector<std::string> endings = endings_of(layer_of(tensor));
    const auto own = std::ranges::find_if_not(
        endings, [&](const std::string& ending) { return packed_endings.contains(ending); });
    if (own != endings.end())
      layers.insert(fmt::format(R"({}(.*\.)?{}$)", regex_prefix, escaped(*own)));
  }
  return layers;
}

}  // namespace subtile::io
