// The names that <CL/cl_d3d10.h> needs from Direct3D, so that USE_DX_INTEROP builds anywhere.
#pragma once

typedef unsigned int UINT;
typedef int DXGI_FORMAT;
struct ID3D10Buffer {};
struct ID3D10Texture2D;
struct ID3D10Texture3D;
