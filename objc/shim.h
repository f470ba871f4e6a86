// Metal as plain C. The shim holds no policy: each function is one or two calls of Apple's API.
//
// Every handle that a function returns is owned, and goes back through `release`. A function with
// an `error` argument returns null on failure, and a text that the caller must `free`.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void* MetalRef;

typedef struct {
  char name[256];
  uint64_t max_buffer_length, working_set, threadgroup_memory, page_size;
  uint64_t newest_language;  // an MTLLanguageVersion
  int unified_memory, apple7;
} Limits;

// Called on one of Metal's threads. `error` is null on success; the times are the GPU's, in
// seconds.
typedef void (*Completion)(void* context, const char* error, double start, double end);

typedef struct {
  void (*release)(MetalRef object);

  MetalRef (*device)(void);
  void (*limits)(MetalRef device, Limits* limits);
  MetalRef (*queue)(MetalRef device);

  // Shared between the CPU and the GPU, without hazard tracking. `wrap` takes whole pages.
  MetalRef (*buffer)(MetalRef device, size_t length);
  MetalRef (*wrap)(MetalRef device, void* address, size_t length);
  void* (*contents)(MetalRef buffer);  // null for another library's private buffer

  // A set of buffers that stay in physical memory for the queues that use it. Null before macOS 15.
  MetalRef (*residency)(MetalRef device);
  void (*use_residency)(MetalRef queue, MetalRef residency);
  void (*set_resident)(MetalRef residency, MetalRef buffer, int resident);

  MetalRef (*library_from_file)(MetalRef device, const char* path, char** error);
  MetalRef (*library_from_source)(MetalRef device, const char* source, uint64_t language,
                                  char** error);
  MetalRef (*pipeline)(MetalRef device, MetalRef library, const char* function, char** error);
  void (*pipeline_limits)(MetalRef pipeline, size_t* max_threads, size_t* simd_width);

  MetalRef (*event)(MetalRef device);
  void (*set_event)(MetalRef event, uint64_t value);

  // A command buffer, which does not retain what it refers to.
  MetalRef (*commands)(MetalRef queue);
  void (*wait_for_event)(MetalRef commands, MetalRef event, uint64_t value);
  void (*signal_event)(MetalRef commands, MetalRef event, uint64_t value);
  void (*commit)(MetalRef commands, Completion completion, void* context);

  // An encoder whose dispatches run concurrently between barriers.
  MetalRef (*encoder)(MetalRef commands);
  void (*set_pipeline)(MetalRef encoder, MetalRef pipeline);
  void (*set_buffer)(MetalRef encoder, MetalRef buffer, size_t offset, size_t slot);
  void (*set_bytes)(MetalRef encoder, const void* bytes, size_t length, size_t slot);
  void (*dispatch)(MetalRef encoder, const uint32_t* groups, const uint32_t* threads);
  void (*barrier)(MetalRef encoder);
  void (*end_encoder)(MetalRef encoder);
} Shim;

// The library's only symbol. It is opened at run time, so the driver builds on every system.
const Shim* nuvec_metal_shim(void);

#ifdef __cplusplus
}
#endif
