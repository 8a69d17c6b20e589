// Each parameter is its kind, the number of words that follow, and those words.
#include <bit>

#include "lazy/graph.h"
#include "python/convert.h"

namespace proa::lazy {
namespace {

using Kind = Argument::Kind;

Words scalar_words(const Scalar& scalar) {
  const auto of = [](DType dtype, int64_t bits) {
    return Words{static_cast<int64_t>(dtype), bits};
  };
  if (const auto* real = std::get_if<double>(&scalar)) {
    return of(DType::Float64, std::bit_cast<int64_t>(*real));
  }
  const auto* integer = std::get_if<int64_t>(&scalar);
  return integer ? of(DType::Int64, *integer) : of(DType::Bool, std::get<bool>(scalar));
}

Words words_of(const Argument& argument) {
  switch (argument.kind) {
    case Kind::Float: return {std::bit_cast<int64_t>(argument.as<double>())};
    case Kind::Bool: return {argument.as<bool>()};
    case Kind::DType: return {static_cast<int64_t>(argument.as<DType>())};
    case Kind::Scalar: return scalar_words(argument.as<Scalar>());
    case Kind::Dims: return Words(argument.as<Dims>().begin(), argument.as<Dims>().end());
    case Kind::String:
      return Words(argument.as<std::string>().begin(), argument.as<std::string>().end());
    default: return {argument.as<int64_t>()};
  }
}

Ref object_of(Kind kind, const int64_t* first, const int64_t* last) {
  switch (kind) {
    case Kind::Float: return number_object(DType::Float64, *first);
    case Kind::Bool: return number_object(DType::Bool, *first);
    case Kind::DType: return Ref::take(to_python(static_cast<DType>(*first)));
    case Kind::Scalar: return number_object(static_cast<DType>(first[0]), first[1]);
    case Kind::Dims: return Ref::take(to_python(Dims(first, last)));
    case Kind::String: return Ref::take(PyUnicode_FromString(std::string(first, last).c_str()));
    default: return number_object(DType::Int64, *first);
  }
}

}  // namespace

void append_parameter(Words& words, const Argument& argument) {
  const Words added = words_of(argument);
  words.push_back(static_cast<int64_t>(argument.kind));
  words.push_back(added.size());
  words.append(added.begin(), added.end());
}

Ref parameter_tuple(const Words& words) {
  const Ref list = Ref::take(PyList_New(0));
  for (const int64_t* at = words.begin(); at != words.end(); at += 2 + at[1]) {
    const Ref item = object_of(static_cast<Kind>(at[0]), at + 2, at + 2 + at[1]);
    if (PyList_Append(list.get(), item.get()) < 0) throw PythonError();
  }
  return Ref::take(PyList_AsTuple(list.get()));
}

int64_t scalar_position(const Words& words) {
  for (int64_t i = 0; i < words.size(); i += 2 + words[i + 1]) {
    if (static_cast<Kind>(words[i]) == Kind::Scalar) return i + 3;
  }
  return -1;
}

Ref number_object(DType dtype, int64_t bits) {
  if (dtype == DType::Float64) return Ref::take(PyFloat_FromDouble(std::bit_cast<double>(bits)));
  return Ref::take(dtype == DType::Bool ? PyBool_FromLong(bits) : PyLong_FromLongLong(bits));
}

}  // namespace proa::lazy
