// Under `make sanitize`, whatever reuses or pads memory must not hide a stray access.
#pragma once

#include <cstddef>

#if defined(PROA_SANITIZE)
#include <sanitizer/asan_interface.h>
#endif

namespace proa {

#if defined(PROA_SANITIZE)
inline constexpr bool kSanitized = true;
inline void set_accessible(const void* memory, size_t bytes, bool accessible) {
  (accessible ? __asan_unpoison_memory_region : __asan_poison_memory_region)(memory, bytes);
}
#else
inline constexpr bool kSanitized = false;
inline void set_accessible(const void*, size_t, bool) {}
#endif

}  // namespace proa
