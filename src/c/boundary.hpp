#pragma once

// What every function of the C interface does at the boundary: it checks pointers, reads structs of
// any version, and turns exceptions into statuses.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <subtile/subtile.h>
#include <subtile/tensor.hpp>

#include "base/fail.hpp"

namespace subtile::c {

/// A `Tensor` or `Weights`, with the text that its handle hands out.
template <class Value>
struct Handle {
  explicit Handle(Value wrapped) : value(std::move(wrapped)), device(value.device().name()) {}

  Value value;
  std::string device;
};

}  // namespace subtile::c

struct subtile_tensor : subtile::c::Handle<subtile::Tensor> {
  using Handle::Handle;
};

namespace subtile::c {

/// Keeps the message of the exception that is being handled, and gives its status.
subtile_status record_failure() noexcept;

/// A copy that lasts until the process ends. Only for texts of which there are few.
const char* intern(std::string_view text);

/// The CPU for null.
Device device_named(const char* name);

template <class Body>
subtile_status guarded(const Body& body) noexcept {
  try {
    body();
    return SUBTILE_OK;
  } catch (...) {
    return record_failure();
  }
}

template <class Pointee>
Pointee* required(Pointee* pointer, std::string_view role) {
  if (pointer == nullptr) fail("{} is NULL", role);
  return pointer;
}

/// Stores what `body` returns, or zero if it fails.
template <class Result, class Body>
subtile_status produce(Result* result, const Body& body) noexcept {
  return guarded([&] {
    *required(result, "the pointer for the result") = {};
    *result = body();
  });
}

/// The same for a new handle. Its memory is allocated before `body` runs, so a `body` that has
/// taken something over is never followed by a failure.
template <class Made, class Body>
subtile_status make(Made** result, const Body& body) {
  return produce(result, [&] { return new Made(body()); });
}

template <class Wrapper>
const auto& value_of(const Wrapper* handle, std::string_view role) {
  return required(handle, role)->value;
}

inline std::optional<Tensor> optional_tensor(const subtile_tensor* handle) {
  return handle != nullptr ? std::optional(handle->value) : std::nullopt;
}

inline Format format_named(const char* name) { return required(name, "the format"); }

template <class Element>
std::span<const Element> array_of(std::int64_t count, const Element* first, std::string_view role) {
  if (count < 0) fail("{} has {} elements", role, count);
  return count == 0 ? std::span<const Element>() : std::span(required(first, role), count);
}

/// An array with an element for each dimension.
template <class Element>
std::vector<Element> dimensions_of(int rank, const Element* first, std::string_view role) {
  if (rank < 0 || rank > SUBTILE_MAX_RANK) {
    fail("the rank is {}, but must be from 0 to {}", rank, SUBTILE_MAX_RANK);
  }
  const std::span elements = array_of(rank, first, role);
  return {elements.begin(), elements.end()};
}

/// That name of a list, or null past its end.
template <class List, class NameOf>
const char* name_at(const List& list, std::int64_t index, const NameOf& name_of) {
  if (index < 0) fail("the index is {}, but must not be negative", index);
  return index < std::ssize(list) ? intern(std::invoke(name_of, list[index])) : nullptr;
}

/// The bytes of a caller's struct, which an older or a newer header may have declared.
template <class Struct>
std::span<std::byte> bytes_of_struct(Struct* given, std::string_view role) {
  // Padding that a later version made a field would hold anything in old programs.
  static_assert(std::has_unique_object_representations_v<Struct>);
  constexpr std::size_t kMostBytes = 4096;
  const std::size_t size = required(given, role)->size;
  if (size == 0 || size % alignof(Struct) != 0 || size > kMostBytes) {
    fail("the `size` of {} is {}; set it to the struct's `sizeof`", role, size);
  }
  return {reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<Struct>*>(given)), size};
}

/// Fields that the caller's version lacks are zero, and those that this version lacks must be.
template <class Options>
Options read_options(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  const std::span bytes = bytes_of_struct(given, "the options");
  const std::size_t known = std::min(bytes.size(), sizeof options);
  if (std::ranges::any_of(bytes.subspan(known),
                          [](std::byte byte) { return byte != std::byte{}; })) {
    fail("the options set a field that this version of the library does not have");
  }
  std::memcpy(&options, bytes.data(), known);
  return options;
}

}  // namespace subtile::c
