// Images of every kind, and samplers. Sizes are in pixels and pitches in bytes.
#pragma once

#include <cstddef>

#include "subtile/cl/buffer.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// The base of all images. Their extents are in pixels. Pitches are in bytes and describe `host`;
/// zero means that it has no gaps.
class Image : public Memory {
 public:
  /// `clGetImageInfo`, into `*result`.
  template <typename T>
  SUBTILE_CL_TAG cl_int getImageInfo(cl_image_info name, T* result) const {
    return detail::query_into(result, SUBTILE_CL_CALL(clGetImageInfo), object_, name);
  }

  /// The same, returned in the type that goes with `kName`.
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_image_info, kName> getImageInfo(
      cl_int* err = nullptr) const {
    return detail::query<detail::cl_image_info, kName>(err, SUBTILE_CL_CALL(clGetImageInfo),
                                                       object_);
  }

 protected:
  SUBTILE_CL_CONSTRUCTORS(Image, Memory)

#ifdef CL_VERSION_1_2
  struct Layout {
    cl_mem_object_type type;
    std::size_t width, height, depth, count, row_pitch, slice_pitch;
  };

  SUBTILE_CL_TAG static cl_mem create(const Context& context, cl_mem_flags flags,
                                      const ImageFormat& format, const Layout& layout,
                                      cl_mem buffer, void* host, cl_int* err) {
    cl_image_desc description = cl_image_desc();
    description.image_type = layout.type;
    description.image_width = layout.width;
    description.image_height = layout.height;
    description.image_depth = layout.depth;
    description.image_array_size = layout.count;
    description.image_row_pitch = layout.row_pitch;
    description.image_slice_pitch = layout.slice_pitch;
    description.buffer = buffer;
    return detail::create(SUBTILE_CL_CALL(clCreateImage), err, context(), flags, &format,
                          &description, host);
  }
#endif
};

/// Made with the OpenCL 1.1 call on a platform that has no other.
class Image2D : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image2D, Image)

  SUBTILE_CL_TAG Image2D(const Context& context, cl_mem_flags flags, ImageFormat format,
                         std::size_t width, std::size_t height, std::size_t row_pitch = 0,
                         void* host = nullptr, cl_int* err = nullptr) {
#ifdef CL_VERSION_1_2
    if (!cl_detail::predates_1_2(cl_detail::platform_of(context()))) {
      const Layout layout = {CL_MEM_OBJECT_IMAGE2D, width, height, 0, 0, row_pitch, 0};
      object_ = create(context, flags, format, layout, nullptr, host, err);
      return;
    }
#endif
    object_ = detail::create(SUBTILE_CL_CALL(clCreateImage2D), err, context(), flags, &format,
                             width, height, row_pitch, host);
  }
};

/// Made with the OpenCL 1.1 call on a platform that has no other.
class Image3D : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image3D, Image)

  SUBTILE_CL_TAG Image3D(const Context& context, cl_mem_flags flags, ImageFormat format,
                         std::size_t width, std::size_t height, std::size_t depth,
                         std::size_t row_pitch = 0, std::size_t slice_pitch = 0,
                         void* host = nullptr, cl_int* err = nullptr) {
#ifdef CL_VERSION_1_2
    if (!cl_detail::predates_1_2(cl_detail::platform_of(context()))) {
      const Layout layout = {
          CL_MEM_OBJECT_IMAGE3D, width, height, depth, 0, row_pitch, slice_pitch};
      object_ = create(context, flags, format, layout, nullptr, host, err);
      return;
    }
#endif
    object_ = detail::create(SUBTILE_CL_CALL(clCreateImage3D), err, context(), flags, &format,
                             width, height, depth, row_pitch, slice_pitch, host);
  }
};

#ifdef CL_VERSION_1_2
/// A row of pixels.
class Image1D : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image1D, Image)

  SUBTILE_CL_TAG Image1D(const Context& context, cl_mem_flags flags, ImageFormat format,
                         std::size_t width, void* host = nullptr, cl_int* err = nullptr) {
    const Layout layout = {CL_MEM_OBJECT_IMAGE1D, width, 0, 0, 0, 0, 0};
    object_ = create(context, flags, format, layout, nullptr, host, err);
  }
};

/// A row of pixels whose storage is a buffer.
class Image1DBuffer : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image1DBuffer, Image)

  SUBTILE_CL_TAG Image1DBuffer(const Context& context, cl_mem_flags flags, ImageFormat format,
                               std::size_t width, const Buffer& buffer, cl_int* err = nullptr) {
    const Layout layout = {CL_MEM_OBJECT_IMAGE1D_BUFFER, width, 0, 0, 0, 0, 0};
    object_ = create(context, flags, format, layout, buffer(), nullptr, err);
  }
};

/// `count` rows of pixels, which a kernel indexes and does not filter between.
class Image1DArray : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image1DArray, Image)

  SUBTILE_CL_TAG Image1DArray(const Context& context, cl_mem_flags flags, ImageFormat format,
                              std::size_t count, std::size_t width, std::size_t row_pitch,
                              void* host = nullptr, cl_int* err = nullptr) {
    const Layout layout = {CL_MEM_OBJECT_IMAGE1D_ARRAY, width, 0, 0, count, row_pitch, 0};
    object_ = create(context, flags, format, layout, nullptr, host, err);
  }
};

/// `count` planes of pixels, likewise.
class Image2DArray : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image2DArray, Image)

  SUBTILE_CL_TAG Image2DArray(const Context& context, cl_mem_flags flags, ImageFormat format,
                              std::size_t count, std::size_t width, std::size_t height,
                              std::size_t row_pitch, std::size_t slice_pitch, void* host = nullptr,
                              cl_int* err = nullptr) {
    const Layout layout = {
        CL_MEM_OBJECT_IMAGE2D_ARRAY, width, height, 0, count, row_pitch, slice_pitch};
    object_ = create(context, flags, format, layout, nullptr, host, err);
  }
};
#endif

/// How a kernel reads an image.
class Sampler : public detail::Wrapper<cl_sampler> {
 public:
  SUBTILE_CL_CONSTRUCTORS(Sampler, Wrapper)

  SUBTILE_CL_TAG Sampler(const Context& context, cl_bool normalized_coordinates,
                         cl_addressing_mode addressing, cl_filter_mode filter,
                         cl_int* err = nullptr)
      : Wrapper(detail::create(SUBTILE_CL_CALL(clCreateSampler), err, context(),
                               normalized_coordinates, addressing, filter)) {}
};

SUBTILE_CL_END_NAMESPACE
