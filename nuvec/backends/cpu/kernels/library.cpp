// What Python sees of this library: a table of functions by name.
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <unordered_map>

#include "common.h"

namespace nuvec {
namespace {

std::unordered_map<std::string, void*>& table() {
  static std::unordered_map<std::string, void*> functions;
  return functions;
}

// Every command of the CPU starts here, with its kernel as the handle.
const char* run(const Command* command) {
  try {
    return reinterpret_cast<Run>(command->kernel)(command);
  } catch (const std::bad_alloc&) {
    return "MemoryError: [eval] The CPU ran out of memory for a kernel's work space.";
  }
}

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

long nanoseconds(timespec time) { return time.tv_sec * 1000000000l + time.tv_nsec; }

// A copy may restore the time of modification, but not that of the last change. That one also moves
// with the file's name, links and permissions, which do no harm.
bool is_rewritten(const struct stat& now, const ReadParams& p, const char* path) {
  if (nanoseconds(now.st_mtim) != p.modified || now.st_size != p.size) return true;
  struct stat named;
  return nanoseconds(now.st_ctim) != p.changed && long(now.st_nlink) == p.links &&
         now.st_mode == p.mode && now.st_uid == p.owner && now.st_gid == p.group &&
         !stat(path, &named) && named.st_ino == now.st_ino;
}

const char* read_file(const Command* command) {
  const auto& p = command->as<ReadParams>();
  auto failure = [&](const char* cause) {
    static thread_local std::string message;
    message = std::string(command->params + sizeof p) + cause + ".";
    return message.c_str();
  };
  // Most of the time goes to new pages, which several threads get sooner.
  std::atomic<int> error{0};
  const long share =
      std::clamp(divide_up(p.bytes, 4096 * thread_count()) * 4096, 1l << 16, 1l << 23);
  parallel_for(p.bytes, share, [&](long done, long end) {
#ifdef MADV_POPULATE_WRITE
    // All pages at once, in place of a fault for each. It is only advice, so a failure is harmless.
    if (end - done >= 1 << 16)
      madvise(reinterpret_cast<void*>(ulong(command->buffer(0) + done) & -4096ul), end - done,
              MADV_POPULATE_WRITE);
#endif
    while (done < end && !error) {
      long got = pread(p.descriptor, command->buffer(0) + done, end - done, p.position + done);
      if (got > 0) {
        done += got;
      } else if (got == 0 || errno != EINTR) {
        error = got == 0 ? -1 : errno;
      }
    }
  });
  if (error)
    return failure(error < 0 ? "the file has become shorter since it was opened" : strerror(error));
  struct stat now;
  if (fstat(p.descriptor, &now)) return failure(strerror(errno));
  const char* opening = command->params + sizeof p;
  if (!is_rewritten(now, p, opening + strlen(opening) + 1)) return nullptr;
  return failure("the file has been changed since it was opened");
}

// A command whose handle points to where the time goes, in seconds.
const char* stamp(const Command* command) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  *static_cast<double*>(command->kernel) = now.count();
  return nullptr;
}

}  // namespace

namespace system_kernels {
NUVEC_ON_LOAD() {
  publish("stamp", stamp);
  publish("run", run);
  publish("read_file", read_file);
}
}  // namespace system_kernels

__attribute__((noinline)) void publish(std::initializer_list<const char*> parts, void* function) {
  std::string name;
  for (const char* part : parts) name += part;
  table()[name] = function;
}

}  // namespace nuvec

extern "C" __attribute__((visibility("default"))) void* nuvec_lookup(const char* name) {
  auto found = nuvec::table().find(name);
  return found == nuvec::table().end() ? nullptr : found->second;
}
