#include "inputs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include <subtile/error.hpp>

namespace subtile::cli {
namespace {

namespace fs = std::filesystem;

bool leads_to(int stream, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(stream, &opened) == 0 && S_ISREG(opened.st_mode) && opened.st_size > 0 &&
         stat(path.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

/// The configuration, index and tokenizer files in a folder.
std::vector<std::string> settings_in(const fs::path& folder) {
  std::vector<std::string> paths;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / ".", unreadable)) {
    const std::string& path = entry.path().native();
    if (path.ends_with("config.json") || path.ends_with(".index.json") ||
        entry.path().stem() == "tokenizer") {
      paths.push_back(path);
    }
  }
  return paths;
}

}  // namespace

void occupy_closed_streams() {
  // `open` gives the lowest free number.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

void refuse_printing_into(std::span<const std::string> paths) {
  for (const int stream : {STDERR_FILENO, STDOUT_FILENO}) {
    const auto path =
        std::ranges::find_if(paths, [&](const auto& each) { return leads_to(stream, each); });
    if (path == paths.end()) continue;
    close(stream);
    occupy_closed_streams();
    throw Error("the command's output is redirected into " + *path + ", which would damage it");
  }
}

Model load_input(const std::string& path, const LoadOptions& options) {
  Model model = load(path, options);
  refuse_printing_into(model.files());
  refuse_printing_into(settings_in(fs::path(model.files().front()).parent_path()));
  return model;
}

void refuse_replacing(const Model& input, const std::string& output) {
  for (const std::string& file : input.files()) {
    if (std::error_code missing; fs::equivalent(file, output, missing)) {
      throw Error(output + " is an input, which the result would replace; choose another name");
    }
  }
}

}  // namespace subtile::cli
