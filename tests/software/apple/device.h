// What the files of the software Metal device share.
#pragma once
#import <Metal/Metal.h>

#include <atomic>
#include <string>

// What tests set and read, through `software_metal_controls`. Each field is one 64-bit word.
struct Controls {
  // Builds `source`, or only the one `function` of it. Writes a path, or else a message, to
  // `result`.
  int (*compile)(const char* source, const char* function, char* result, size_t room);
  std::atomic<long> family{7}, max_buffers{499000};
  std::atomic<long> hold;              // while set, no command buffer runs
  std::atomic<long> fail_next;         // the next command buffer with a dispatch fails
  std::atomic<long> hide;              // while set, each buffer says that it is private to the GPU
  std::atomic<long> queues, language;  // how many were made, and that of the latest source
  std::atomic<long> objects, buffers, buffers_created, resident;
  std::atomic<long> commits, dispatches, barriers, source_libraries, file_libraries;
};
extern Controls controls;

// Notes a broken rule for the test to fail on. Returns false.
bool violation(const std::string& rule);
NSError* make_error(const char* reason);

// What a compiled kernel says about itself; `tests/software/metal_compiler.py` writes these.
struct Reflection {
  void (*call)(void* slots);
  unsigned long max_threads;  // 0 if the kernel does not say
  unsigned long count;
  struct {
    unsigned long slot, size, writable;
  } arguments[31];
};

// The GPU's side of a buffer, which outlives it so that a late use can be reported.
struct Allocation {
  char* start;
  size_t length;
  std::atomic<bool> alive{true};
};

@interface SoftwareBuffer : NSObject <MTLBuffer> {
 @public
  Allocation* allocation;
  BOOL owned;
}
@end

@interface SoftwarePipeline : NSObject <MTLComputePipelineState> {
 @public
  const Reflection* kernel;
}
@end

@interface SoftwareEvent : NSObject <MTLSharedEvent> {
 @public
  uint64_t signaled;
}
@end

@interface SoftwareQueue : NSObject <MTLCommandQueue> {
 @public
  BOOL failed;
}
@end
