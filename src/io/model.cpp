#include "io/model.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/fail.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {
namespace {

std::size_t hash_ignoring_case(std::string_view name) {
  return std::hash<std::string>()(io::lower_case(name));
}

std::optional<std::size_t> find_position(const ModelState& state, std::string_view name) {
  const auto name_of = [&](ModelState::Key key) -> std::string_view {
    return state.infos[key.position].name;
  };
  const auto alike =
      std::ranges::equal_range(state.keys, hash_ignoring_case(name), {}, &ModelState::Key::hash);
  const auto exact = std::ranges::lower_bound(alike, name, {}, name_of);
  if (exact != alike.end() && name_of(*exact) == name) return exact->position;
  if (alike.size() != 1 || !io::equal_ignoring_case(name_of(alike.front()), name)) return {};
  return alike.front().position;
}

// The fewest edits that turn `wanted` into some stretch of `name`, so that a name without its
// prefix or its `.weight` is as near as can be.
std::size_t edits_within(std::string_view wanted, std::string_view name) {
  std::vector<std::size_t> edits(wanted.size() + 1);
  std::iota(edits.begin(), edits.end(), 0);
  std::size_t fewest = edits.back();
  for (const char letter : name) {
    std::size_t diagonal = 0;
    for (std::size_t at = 1; at < edits.size(); ++at) {
      const std::size_t replaced = diagonal + (wanted[at - 1] != letter);
      diagonal = edits[at];
      edits[at] = std::min({replaced, edits[at] + 1, edits[at - 1] + 1});
    }
    fewest = std::min(fewest, edits.back());
  }
  return fewest;
}

std::string nearest_names(const std::vector<TensorInfo>& infos, std::string_view name) {
  constexpr std::size_t kMostCompared = 128;
  constexpr std::size_t kMostShown = 3;
  const std::string wanted = io::lower_case(name.substr(0, kMostCompared));
  // Edits, then length, then position.
  std::vector<std::array<std::size_t, 3>> ranks;
  for (const TensorInfo& info : infos) {
    const std::string known = io::lower_case(std::string_view(info.name).substr(0, kMostCompared));
    ranks.push_back({edits_within(wanted, known), known.size(), ranks.size()});
  }
  const auto shown = ranks.begin() + std::min(kMostShown, ranks.size());
  std::partial_sort(ranks.begin(), shown, ranks.end());
  std::string text;
  for (auto rank = ranks.begin(); rank != shown; ++rank) {
    text += (text.empty() ? "" : ", ") + io::quote(infos[rank->back()].name);
  }
  return text;
}

}  // namespace

void ModelState::set_entries(std::vector<io::Entry> entries) {
  infos.reserve(entries.size());
  tensors.reserve(entries.size());
  for (io::Entry& entry : entries) {
    keys.push_back({hash_ignoring_case(entry.info.name), infos.size()});
    infos.push_back(std::move(entry.info));
    tensors.push_back(std::move(entry.tensor));
  }
  const auto precedes = [&](Key a, Key b) {
    return a.hash != b.hash ? a.hash < b.hash : infos[a.position].name < infos[b.position].name;
  };
  std::ranges::sort(keys, precedes);
  const auto twice = std::ranges::adjacent_find(keys, std::not_fn(precedes));
  if (twice != keys.end())
    fail("it has two tensors named {}", io::quote(infos[twice->position].name));
}

const TensorInfo& Model::info(std::string_view name) const try {
  if (const auto position = find_position(*state_, name)) return state_->infos[*position];
  if (tensors().empty()) fail("the model has no tensors, so none named {}", io::quote(name));
  fail("the model has no tensor {}; the nearest are {}", io::quote(name),
       nearest_names(tensors(), name));
} catch (...) {
  rethrow_as_error();
}

Tensor Model::operator[](std::string_view name) const try {
  const TensorInfo& found = info(name);
  const std::optional<Tensor>& tensor = state_->tensors[&found - tensors().data()];
  if (!tensor) fail("tensor {}: {}", io::quote(found.name), found.problem);
  return *tensor;
} catch (...) {
  rethrow_as_error();
}

bool Model::contains(std::string_view name) const try {
  return find_position(*state_, name).has_value();
} catch (...) {
  rethrow_as_error();
}

Tensor Model::only_tensor() const try {
  if (tensors().size() != 1) {
    fail("{} holds {} tensors, not just one", printable(files().front()), tensors().size());
  }
  return (*this)[tensors().front().name];
} catch (...) {
  rethrow_as_error();
}

const std::vector<TensorInfo>& Model::tensors() const { return state_->infos; }
const std::string& Model::container() const { return state_->container; }
const std::vector<std::string>& Model::files() const { return state_->files; }

std::vector<MetadataEntry> Model::metadata() const try {
  const FileGuard guard(state_->mappings);
  std::vector<MetadataEntry> entries;
  for (const io::GgufKey& key : state_->gguf_keys)
    entries.push_back({std::string(key.name), key.json()});
  for (const auto& [key, value] : state_->safetensors_metadata)
    entries.push_back({key, io::json_string(value)});
  state_->config.for_each_member([&](std::string_view key, io::Json value) {
    entries.push_back({std::string(key), value.portable_text()});
  });
  return entries;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
