// The one rule for running or converting a model: understand all of it, or refuse.

#include <algorithm>
#include <span>

#include <subtile/model.hpp>

#include "base/fail.hpp"
#include "io/checkpoints/read/gguf_settings.hpp"
#include "io/checkpoints/read/vocabulary.hpp"
#include "io/model.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {

std::vector<std::string> Model::problems() const try {
  std::vector<std::string> problems = state_->problems;
  for (const TensorInfo& info : tensors()) {
    if (!info.problem.empty())
      problems.push_back(fmt::format("cannot read {}: {}", printable(info.name), info.problem));
  }
  return problems;
} catch (...) {
  rethrow_as_error();
}

bool Model::is_harmless(std::string_view name) const try {
  const TensorInfo& found = info(name);
  const std::optional<Tensor>& tensor = state_->tensors[&found - tensors().data()];
  const FileGuard guard(tensor ? tensor->state().parts : std::span<const Region>());
  return io::is_harmless(found.name, tensor);
} catch (...) {
  rethrow_as_error();
}

void Model::check(const std::vector<std::string>& unused, std::string_view config) const try {
  constexpr std::size_t kMostShown = 4;
  constexpr std::string_view kRopeFactors = "rope_freqs.weight";
  std::vector<std::string> all = problems();
  if (!config.empty() && container() == "gguf") {
    const FileGuard guard(state_->mappings);
    const auto factors =
        contains(kRopeFactors) ? std::optional((*this)[kRopeFactors]) : std::nullopt;
    for (std::string& problem :
         io::contradictions(state_->gguf_keys, factors, io::Json::parse(config)))
      all.push_back(std::move(problem));
  }
  for (const std::string& name : unused) {
    if (!is_harmless(name))
      all.push_back("the model has no place for the tensor " + io::quote(name));
  }
  if (all.empty()) return;
  std::string text = all.front();
  for (std::size_t index = 1; index < std::min(all.size(), kMostShown); ++index)
    text += "; " + all[index];
  if (all.size() > kMostShown) text += fmt::format("; and {} more", all.size() - kMostShown);
  fail("{}: {}", printable(files().front()), text);
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
