// Views and in-place writes under autograd.
//
// A write through a view becomes a node on the view's base; every other view then finds its
// history stale, and takes a new one from the base. Both nodes are built from these same
// operations, so derivatives of every order pass through.
#pragma once

#include "autograd/node.h"

namespace proa {

// Records that `view` shares the memory of `source`, unless it turned out to be a copy.
void mark_view(const Tensor& view, const Tensor& source);

// Throws unless `target` may be written now. `tracked` says that the write needs a node.
void check_writable(const Tensor& target, bool tracked);

// `input`, or a copy of it where writing `target` element by element would spoil it.
Tensor safe_to_read(const Tensor& input, const Tensor& target);

// `input`, or a copy of it where a node would save it and the write to `target` outdate it.
Tensor safe_to_save(const Tensor& input, const Tensor& target);

// Broadcasts and converts `value` into `target`, which takes over its history.
Tensor copy_into(const Tensor& target, const Tensor& value);

}  // namespace proa
