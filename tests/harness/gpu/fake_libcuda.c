// A driver with two GPUs that logs its calls. It is compiled against the real cuda.h, which
// checks each signature and gives each function its versioned name.
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOG(format, ...) \
  (printf("%s " format "\n", __func__, ##__VA_ARGS__), fflush(stdout), CUDA_SUCCESS)
#define HANDLE(type, number) ((type)(0x7f0000000000 + number))  // too wide for an int

CUresult cuDriverGetVersion(int* version) { *version = atoi(getenv("DRIVER_CUDA")); return 0; }
CUresult cuInit(unsigned flags) { return LOG("%u", flags); }
CUresult cuDeviceGetCount(int* count) { *count = 2; return 0; }
CUresult cuDeviceGet(CUdevice* device, int index) { *device = 10 + index; return 0; }

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  memset(uuid, 0, sizeof *uuid);
  uuid->bytes[15] = device;
  return 0;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return *value = device == 10 ? 9 : 8, 0;
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return *value = device == 10 ? 0 : 6, 0;
  *value = which == CU_DEVICE_ATTRIBUTE_CLOCK_RATE                ? 1980000
           : which == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE       ? 2619000
           : which == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH ? 5120
                                                                  : -1;
  return device == 10 ? 0 : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = HANDLE(CUcontext, 1);
  return LOG("%d", device);
}
CUresult cuCtxSetCurrent(CUcontext context) { return LOG("%p", context); }
CUresult cuCtxSynchronize(void) { return LOG(""); }
CUresult cuCtxResetPersistingL2Cache(void) { return LOG(""); }
CUresult cuProfilerStart(void) { return LOG(""); }
CUresult cuProfilerStop(void) { return LOG(""); }

CUresult cuCtxGetLimit(size_t* value, CUlimit which) {
  *value = which == CU_LIMIT_STACK_SIZE ? 1024 : 0;
  return 0;
}
CUresult cuCtxSetLimit(CUlimit which, size_t value) {
  return LOG("%s %zu", which == CU_LIMIT_STACK_SIZE ? "stack" : "other", value);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = HANDLE(CUmodule, 2);
  return LOG("%s", memcmp(image, "\177ELF", 4) ? "PTX" : "ELF");
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = HANDLE(CUfunction, 3);
  return strcmp(name, "missing") ? LOG("%p %s", module, name) : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  *value = which == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? 448 : -1;
  return LOG("%p", function);
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  const int dynamic = which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  return LOG("%p %s %d", function, dynamic ? "dynamic" : "other", value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                        void** arguments, void** extra) {
  if (arguments)
    printf("arguments %s %lld %g\n", *(char**)arguments[0], *(long long*)arguments[1],
           *(float*)arguments[2]);
  return LOG("%p %ux%ux%u %ux%ux%u %u %p %p", function, x, y, z, block_x, block_y, block_z, shared,
             stream, extra);
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = status == CUDA_ERROR_NOT_FOUND ? "CUDA_ERROR_NOT_FOUND" : NULL;
  return *name ? 0 : CUDA_ERROR_INVALID_VALUE;
}

// How cuda-bindings finds the rest.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* found) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW);
  *function = dlsym(self, strcmp(name, "cuDeviceGetUuid") ? name : "cuDeviceGetUuid_v2");
  return 0;
}
