#pragma once

#include <array>
#include <tuple>

namespace subtile::cuda {

/// A table whose rows are types. A kernel that is a template on such a row shows the row's name in
/// a profiler.
template <class... Types>
struct TypeList {
  static constexpr int kSize = sizeof...(Types);

  template <int Index>
  using At = std::tuple_element_t<Index, std::tuple<Types...>>;

  template <template <class...> class Template>
  using Into = Template<Types...>;
};

/// The `kValue` of each row, for code that picks a row at run time.
template <class... Types>
constexpr auto values_of(TypeList<Types...>) {
  return std::array{Types::kValue...};
}

}  // namespace subtile::cuda
