#include "io/save.hpp"

#include <unordered_set>

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/annotated.hpp"
#include "io/checkpoints/write/folder_writer.hpp"
#include "io/containers/npy.hpp"
#include "io/input_file.hpp"
#include "io/limits.hpp"
#include "io/model_files.hpp"
#include "io/output_folder.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace io {
namespace {

const FolderPlan& plan_of(Container folder) {
  return folder == Container::kBitsAndBytes ? kBitsAndBytesPlan : kCompressedTensorsPlan;
}

void check_tensors(Container container, const std::vector<PlannedTensor>& tensors) {
  if (container == Container::kNpy && tensors.size() != 1) {
    fail("npy holds one tensor, not {}; name the one to write", tensors.size());
  }
  std::unordered_set<std::string_view> names;
  for (const PlannedTensor& tensor : tensors) {
    in_tensor(tensor.name, [&] {
      check_limit(tensor.name.size(), kMostNameBytes, "bytes in its name");
      if (!names.insert(tensor.name).second) fail("it is given twice");
      if (const std::string reason = objection(container, tensor); !reason.empty())
        throw Error(reason);
    });
  }
}

std::string folder_for_file(const std::string& path) {
  if (is_folder(path)) fail("it is a folder, so no file can take its name");
  return folder_of(path);
}

void write_one_safetensors(OutputFile& file, const std::string& path, const Output& output) {
  TextMetadata metadata = output.origin.safetensors_metadata;
  std::erase_if(metadata,
                [](const auto& entry) { return entry.first.starts_with(kAnnotationPrefix); });
  if (NumberedPath::parse(path)) metadata.emplace_back(kWholeFileKey, "true");
  std::vector<std::vector<PlannedArray>> arrays;
  arrays.reserve(output.tensors.size());
  for (const PlannedTensor& tensor : output.tensors)
    arrays.push_back(plan_arrays(tensor, metadata));
  write_safetensors(
      file, arrays, [&](std::size_t index) { return output.source(index).state().parts; },
      metadata);
}

}  // namespace

Container container_of(const std::string& path, const std::optional<Format>& format) {
  check_path(path);
  const std::string name = lower_case(name_of(path));
  if (name.ends_with(".gguf")) return Container::kGguf;
  if (name.ends_with(".safetensors")) return Container::kSafetensors;
  if (name.ends_with(".npy")) return Container::kNpy;
  // A folder's name may have a dot, as Qwen2.5-7B has, but seldom only letters after it.
  const std::size_t last_other = name.find_last_not_of("abcdefghijklmnopqrstuvwxyz");
  if (last_other != std::string::npos && name[last_other] == '.' && !is_folder(path)) {
    fail("{}: the extension must be .gguf, .safetensors or .npy; for a folder, end the path with /",
         printable(path));
  }
  return format && bitsandbytes_layout(format->codec()) != nullptr ? Container::kBitsAndBytes
                                                                   : Container::kCompressedTensors;
}

std::string objection(Container container, const PlannedTensor& tensor) {
  switch (container) {
    case Container::kGguf: return gguf_objection(tensor.shape, tensor.format);
    case Container::kNpy: return npy_objection(tensor.format);
    case Container::kCompressedTensors:
    case Container::kBitsAndBytes: return plan_of(container).objection(tensor);
    case Container::kSafetensors: break;
  }
  return {};
}

void check_output(const std::string& path, const Output& output) {
  const Container container = container_of(path, output.main_format);
  in_file(path, [&] {
    check_tensors(container, output.tensors);
    if (is_folder(container)) {
      OutputFolder(path).add("config.json");
    } else {
      const OutputFile trial(folder_for_file(path));
    }
  });
}

void write_model(const std::string& path, const Output& output) {
  const Container container = container_of(path, output.main_format);
  in_file(path, [&] {
    const FileGuard guard(output.origin.mappings);
    check_tensors(container, output.tensors);
    if (is_folder(container)) return write_folder(path, output, plan_of(container));
    OutputFile file(folder_for_file(path));
    if (container == Container::kGguf) {
      write_gguf(file, output.tensors, output.source, output.origin.gguf_keys, output.main_format,
                 output.gguf_settings);
    } else if (container == Container::kNpy) {
      write_npy(file, output.source(0));
    } else {
      write_one_safetensors(file, path, output);
    }
    FileGuard::check(output.origin.mappings);
    file.commit(path);
  });
}

}  // namespace io

void save(const std::string& path, const std::vector<NamedTensor>& tensors) try {
  if (io::is_folder(io::container_of(path))) {
    fail("{}: the extension must be .gguf, .safetensors or .npy", printable(path));
  }
  std::vector<io::PlannedTensor> planned;
  planned.reserve(tensors.size());
  ModelState origin;
  for (const auto& [name, tensor] : tensors) {
    planned.push_back({name, tensor.shape(), tensor.format()});
    const std::vector<Region>& parts = tensor.state().parts;
    origin.mappings.insert(origin.mappings.end(), parts.begin(), parts.end());
  }
  const auto source = [&](std::size_t index) { return dense(to(tensors[index].tensor, Device())); };
  io::write_model(path, {std::move(planned), source, origin});
} catch (...) {
  rethrow_as_error();
}

void save(const std::string& path, const Tensor& tensor) try {
  save(path, {NamedTensor{"tensor", tensor}});
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
