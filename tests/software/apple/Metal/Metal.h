// A stand-in for the parts of Metal that the shim uses. A test holds it against Apple's own list.
#pragma once
#import <Foundation/Foundation.h>

enum {
  MTLResourceStorageModeShared = 0,
  MTLStorageModeShared = 0,
  MTLStorageModePrivate = 2,
  MTLResourceHazardTrackingModeUntracked = 256,
  MTLBarrierScopeBuffers = 1,
  MTLDispatchTypeConcurrent = 1,
  MTLGPUFamilyApple7 = 1007,
  MTLLanguageVersion3_1 = 196609,
  MTLCommandBufferStatusNotEnqueued = 0,
  MTLCommandBufferStatusCommitted = 2,
  MTLCommandBufferStatusCompleted = 4,
  MTLCommandBufferStatusError = 5,
};

typedef NSUInteger MTLLanguageVersion;

typedef struct MTLSize {
  NSUInteger width, height, depth;
} MTLSize;
static inline MTLSize MTLSizeMake(NSUInteger width, NSUInteger height, NSUInteger depth) {
  MTLSize size = {width, height, depth};
  return size;
}

@interface MTLCompileOptions : NSObject {
 @public
  BOOL exact;
  NSUInteger version;
}
- (void)setFastMathEnabled:(BOOL)enabled;
- (NSUInteger)languageVersion;
- (void)setLanguageVersion:(NSUInteger)number;
@end

@interface MTLResidencySetDescriptor : NSObject
@end

@protocol MTLBuffer <NSObject>
- (void*)contents;
- (NSUInteger)storageMode;
@end

@protocol MTLResidencySet <NSObject>
- (void)addAllocation:(id)allocation;
- (void)removeAllocation:(id)allocation;
- (void)requestResidency;
- (void)commit;
@end

@protocol MTLFunction <NSObject>
@end

@protocol MTLLibrary <NSObject>
- (id)newFunctionWithName:(NSString*)name;
@end

@protocol MTLComputePipelineState <NSObject>
- (NSUInteger)maxTotalThreadsPerThreadgroup;
- (NSUInteger)threadExecutionWidth;
@end

@protocol MTLSharedEvent <NSObject>
- (void)setSignaledValue:(uint64_t)value;
@end

@protocol MTLComputeCommandEncoder <NSObject>
- (void)setComputePipelineState:(id<MTLComputePipelineState>)state;
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index;
- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index;
- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads;
- (void)memoryBarrierWithScope:(NSUInteger)scope;
- (void)endEncoding;
@end

@protocol MTLCommandBuffer <NSObject>
- (id<MTLComputeCommandEncoder>)computeCommandEncoderWithDispatchType:(NSUInteger)type;
- (void)encodeWaitForEvent:(id<MTLSharedEvent>)event value:(uint64_t)value;
- (void)encodeSignalEvent:(id<MTLSharedEvent>)event value:(uint64_t)value;
- (void)addCompletedHandler:(void (^)(id<MTLCommandBuffer>))handler;
- (void)commit;
- (NSInteger)status;
- (NSError*)error;
- (double)GPUStartTime;
- (double)GPUEndTime;
@end

@protocol MTLCommandQueue <NSObject>
- (id<MTLCommandBuffer>)commandBufferWithUnretainedReferences;
- (void)addResidencySet:(id<MTLResidencySet>)set;
@end

@protocol MTLDevice <NSObject>
- (NSString*)name;
- (NSUInteger)maxBufferLength;
- (uint64_t)recommendedMaxWorkingSetSize;
- (NSUInteger)maxThreadgroupMemoryLength;
- (BOOL)hasUnifiedMemory;
- (BOOL)supportsFamily:(NSInteger)family;
- (id)newCommandQueue;
- (id)newSharedEvent;
- (id)newBufferWithLength:(NSUInteger)length options:(NSUInteger)options;
- (id)newBufferWithBytesNoCopy:(void*)address
                        length:(NSUInteger)length
                       options:(NSUInteger)options
                   deallocator:(void (^)(void*, NSUInteger))deallocator;
- (id)newResidencySetWithDescriptor:(MTLResidencySetDescriptor*)descriptor error:(NSError**)error;
- (id)newLibraryWithURL:(NSURL*)file error:(NSError**)error;
- (id)newLibraryWithSource:(NSString*)source
                   options:(MTLCompileOptions*)options
                     error:(NSError**)error;
- (id)newComputePipelineStateWithFunction:(id<MTLFunction>)function error:(NSError**)error;
@end

#ifdef __cplusplus
extern "C"
#endif
    id<MTLDevice>
    MTLCreateSystemDefaultDevice(void);
