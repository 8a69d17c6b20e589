// The one exception that the core throws. The Python entry points add the op's name.
#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "core/array.h"

namespace proa {

// Each kind becomes the Python exception of that name.
enum class ErrorKind {
  ShapeError,
  DTypeError,
  ValueError,
  TypeError,
  IndexError,
  RuntimeError,
  ZeroDivisionError,
  MemoryError,
  LinAlgError,
};

struct Error : std::exception {
  Error(ErrorKind kind, std::string message) : kind(kind), message(std::move(message)) {}
  const char* what() const noexcept override { return message.c_str(); }

  ErrorKind kind;
  std::string message;
};

// Values as Python prints them, so that eager and static errors read the same.
void append_text(std::string& text, std::string_view piece);
void append_text(std::string& text, int64_t number);
void append_text(std::string& text, double number);
void append_text(std::string& text, DType dtype);
void append_text(std::string& text, const Dims& dims);
inline void append_text(std::string& text, std::integral auto number) {
  append_text(text, static_cast<int64_t>(number));
}

template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Pieces&... pieces) {
  std::string message;
  (append_text(message, pieces), ...);
  throw Error(kind, std::move(message));
}

}  // namespace proa
