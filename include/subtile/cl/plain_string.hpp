// What STRING_CLASS means under __NO_STD_STRING.
#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

#include "subtile/cl/detail/config.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// A minimal string. Members mean what std::string's do, and a null pointer is the empty string.
class string {
 public:
  string() noexcept {}  // Not defaulted, so that `const string s;` is allowed.
  string(const char* text) : string(text, text ? std::strlen(text) : 0) {}
  string(const char* text, std::size_t count) {
    resize(count);
    if (text && count != 0) std::memcpy(characters_, text, count);
  }
  string(const string& other) : string(other.characters_, other.size_) {}
  string(string&& other) noexcept { swap(other); }
  ~string() { delete[] characters_; }

  string& operator=(string other) noexcept {
    swap(other);
    return *this;
  }

  std::size_t size() const noexcept { return size_; }
  std::size_t length() const noexcept { return size_; }
  const char* c_str() const noexcept { return characters_ ? characters_ : ""; }
  char& operator[](std::size_t index) { return characters_[index]; }
  const char& operator[](std::size_t index) const { return c_str()[index]; }

  void resize(std::size_t count) {
    char* const resized = new char[count + 1]();
    std::memcpy(resized, c_str(), count < size_ ? count : size_);
    delete[] characters_;
    characters_ = resized;
    size_ = count;
  }

  void swap(string& other) noexcept {
    std::swap(characters_, other.characters_);
    std::swap(size_, other.size_);
  }

 private:
  char* characters_ = nullptr;
  std::size_t size_ = 0;
};

SUBTILE_CL_END_NAMESPACE
