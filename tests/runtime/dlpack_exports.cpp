// `copy` and the DLPack calls for ctypes, so that NumPy can judge them.

#include <string>

#include <subtile/subtile.hpp>

/// Null, or the error.
extern "C" const char* copy_between(DLManagedTensorVersioned* target,
                                    DLManagedTensorVersioned* source) {
  static std::string message;
  try {
    subtile::copy(subtile::from_dlpack(target), subtile::from_dlpack(source));
    return nullptr;
  } catch (const subtile::Error& error) {
    message = error.what();
    return message.c_str();
  }
}

extern "C" DLManagedTensorVersioned* reverse_rows_and_transpose(DLManagedTensorVersioned* matrix) {
  const subtile::Tensor tensor = subtile::from_dlpack(matrix);
  return subtile::to_dlpack(tensor.slice(0, tensor.shape()[0] - 1, -1, -1).permute({1, 0}));
}
