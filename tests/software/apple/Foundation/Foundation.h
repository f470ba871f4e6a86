// A stand-in for the parts of Foundation that the shim uses, on GCC's Objective-C runtime.
#pragma once
#include <objc/runtime.h>
#include <stdint.h>

#define __MAC_15_0 150000

typedef unsigned long NSUInteger;
typedef long NSInteger;

static inline NSUInteger NSPageSize(void) { return 16384; }

@protocol NSObject
- (id)retain;
- (void)release;
- (id)autorelease;
@end

__attribute__((objc_root_class))
@interface NSObject<NSObject> {
  Class isa;
  long references;
}
+ (id)alloc;
- (id)init;
- (void)dealloc;
@end

@interface NSAutoreleasePool : NSObject {
  size_t depth;
}
- (void)drain;
@end

@interface NSString : NSObject {
  char* text;
}
+ (NSString*)stringWithUTF8String:(const char*)characters;
- (const char*)UTF8String;
@end

@interface NSURL : NSObject {
  NSString* file;
}
+ (NSURL*)fileURLWithPath:(NSString*)path;
- (NSString*)path;
@end

@interface NSError : NSObject {
 @public
  NSString* reason;
}
- (NSString*)localizedDescription;
@end
