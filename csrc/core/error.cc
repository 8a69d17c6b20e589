#include "core/error.h"

#include <cstdio>

namespace proa {

void append_text(std::string& text, std::string_view piece) { text += piece; }

void append_text(std::string& text, int64_t number) { text += std::to_string(number); }

void append_text(std::string& text, double number) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.15g", number);
  text += digits;
}

void append_text(std::string& text, DType dtype) { (text += "proa.") += name(dtype); }

void append_text(std::string& text, const Dims& dims) {
  text += '(';
  for (int64_t d = 0; d < dims.size(); ++d) {
    if (d > 0) text += ", ";
    append_text(text, dims[d]);
  }
  text += dims.size() == 1 ? ",)" : ")";
}

}  // namespace proa
