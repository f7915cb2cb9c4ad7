// Memory objects shared with OpenGL. The queue acquires and releases them. No GL header is needed.
#pragma once

#include "subtile/cl/image.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// A GL buffer object.
class BufferGL : public Buffer {
 public:
  SUBTILE_CL_CONSTRUCTORS(BufferGL, Buffer)

  SUBTILE_CL_TAG BufferGL(const Context& context, cl_mem_flags flags, cl_GLuint name,
                          cl_int* err = nullptr)
      : Buffer(detail::create(SUBTILE_CL_CALL(clCreateFromGLBuffer), err, context(), flags, name)) {
  }

  /// The kind and the name of the GL object. Either pointer may be null.
  SUBTILE_CL_TAG cl_int getObjectInfo(cl_gl_object_type* type, cl_GLuint* name) const {
    return detail::run(SUBTILE_CL_CALL(clGetGLObjectInfo), object_, type, name);
  }
};

#if SUBTILE_CL_LEGACY
/// A 2D GL texture, through the OpenCL 1.1 call.
class Image2DGL : public Image2D {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image2DGL, Image2D)

  SUBTILE_CL_TAG Image2DGL(const Context& context, cl_mem_flags flags, cl_GLenum target,
                           cl_GLint mip_level, cl_GLuint texture, cl_int* err = nullptr)
      : Image2D(detail::create(SUBTILE_CL_CALL(clCreateFromGLTexture2D), err, context(), flags,
                               target, mip_level, texture)) {}
};

/// A 3D GL texture, through the OpenCL 1.1 call.
class Image3DGL : public Image3D {
 public:
  SUBTILE_CL_CONSTRUCTORS(Image3DGL, Image3D)

  SUBTILE_CL_TAG Image3DGL(const Context& context, cl_mem_flags flags, cl_GLenum target,
                           cl_GLint mip_level, cl_GLuint texture, cl_int* err = nullptr)
      : Image3D(detail::create(SUBTILE_CL_CALL(clCreateFromGLTexture3D), err, context(), flags,
                               target, mip_level, texture)) {}
};
#endif

#ifdef CL_VERSION_1_2
/// A GL texture of any kind.
class ImageGL : public Image {
 public:
  SUBTILE_CL_CONSTRUCTORS(ImageGL, Image)

  SUBTILE_CL_TAG ImageGL(const Context& context, cl_mem_flags flags, cl_GLenum target,
                         cl_GLint mip_level, cl_GLuint texture, cl_int* err = nullptr)
      : Image(detail::create(SUBTILE_CL_CALL(clCreateFromGLTexture), err, context(), flags, target,
                             mip_level, texture)) {}
};
#endif

namespace detail {
#ifdef CL_VERSION_1_2
using RenderbufferBase = ImageGL;
#else
using RenderbufferBase = Image2DGL;
#endif
}  // namespace detail

/// A GL renderbuffer.
class BufferRenderGL : public detail::RenderbufferBase {
 public:
  SUBTILE_CL_CONSTRUCTORS(BufferRenderGL, detail::RenderbufferBase)

  SUBTILE_CL_TAG BufferRenderGL(const Context& context, cl_mem_flags flags, cl_GLuint name,
                                cl_int* err = nullptr) {
    object_ =
        detail::create(SUBTILE_CL_CALL(clCreateFromGLRenderbuffer), err, context(), flags, name);
  }

  /// The kind and the name of the GL object. Either pointer may be null.
  SUBTILE_CL_TAG cl_int getObjectInfo(cl_gl_object_type* type, cl_GLuint* name) const {
    return detail::run(SUBTILE_CL_CALL(clGetGLObjectInfo), object_, type, name);
  }
};

SUBTILE_CL_END_NAMESPACE
