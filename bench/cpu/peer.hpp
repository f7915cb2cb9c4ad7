#pragma once

#include <dlfcn.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

namespace subtile::bench {

/// One way to multiply by a matrix. It holds enough copies that each is cold when its turn comes.
class Contender {
 public:
  /// Calls its argument as often as it wants a product done.
  using Timer = std::function<void(const std::function<void()>& multiply)>;

  virtual ~Contender() = default;

  /// Gets ready for f32 `x`, runs `timer`, and leaves the product in `y`. Afterwards none of the
  /// contender's threads is still spinning.
  virtual void take_turn(const Tensor& x, const Tensor& y, const Timer& timer) = 0;
};

struct Entry {
  std::string name;
  std::unique_ptr<Contender> contender;
};

/// Peers are opened at run time, so that building this needs none of them.
class Library {
 public:
  explicit Library(const std::string& path, int scope = RTLD_LOCAL)
      : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | scope)) {
    if (handle_ == nullptr) throw Error(dlerror());
  }

  bool has(const std::string& name) const { return dlsym(handle_, name.c_str()) != nullptr; }

  /// The arguments' types must be exactly those of the function.
  template <class Result = void*, class... Arguments>
  Result call(const std::string& name, Arguments... arguments) const {
    return find<Result(Arguments...)>(name)(arguments...);
  }

  template <class Function>
  Function* find(const std::string& name) const {
    if (!has(name)) throw Error(path_ + " has no " + name);
    return reinterpret_cast<Function*>(dlsym(handle_, name.c_str()));
  }

 private:
  std::string path_;
  void* handle_;
};

/// ggml's CPU back end, from a folder with libggml-base.so and builds of libggml-cpu.
class Ggml {
 public:
  explicit Ggml(const std::string& folder);

  std::string name() const;
  /// One for each layout in which ggml can multiply by these weights: plain, repacked, AMX.
  std::vector<Entry> contenders(const Tensor& weights, int copies) const;

 private:
  int type_of(const Format& format) const;

  Library base_;
  Library cpu_;
  std::vector<void*> buffer_types_;
};

class OpenBlas {
 public:
  explicit OpenBlas(const std::string& path);

  std::string name() const;
  std::unique_ptr<Contender> contender(const Tensor& dense_weights, int copies) const;

 private:
  Library library_;
  /// SciPy's build puts one before every name.
  std::string prefix_;
};

}  // namespace subtile::bench
