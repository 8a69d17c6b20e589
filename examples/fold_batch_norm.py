"""Folds each batch norm into the convolution before it, by editing the model's `fx` graph.

    python examples/fold_batch_norm.py

In evaluation a batch norm only scales and shifts each channel, which the convolution's weight and
bias can do as well.
"""

import copy

import proa
from proa import fx, nn


@proa.no_grad()
def folded(conv, norm):
    scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    shift = ((0 if conv.bias is None else conv.bias) - norm.running_mean) * scale
    result = copy.deepcopy(conv)
    result.weight = nn.Parameter(conv.weight * scale[:, None, None, None])
    result.bias = nn.Parameter(shift + (norm.bias if norm.affine else 0))
    return result


def fold_batch_norms(model):
    traced = fx.symbolic_trace(model)

    def layer(node):
        return traced.get_submodule(node.target) if node.op == "call_module" else None

    for node in traced.graph.nodes:
        norm = layer(node)
        if not isinstance(norm, nn.BatchNorm2d) or norm.training or not norm.track_running_stats:
            continue
        (source,) = node.all_input_nodes
        if isinstance(layer(source), nn.Conv2d) and len(source.users) == 1:
            # Under a new name, since other nodes may call the same convolution.
            name = f"{source.name}_folded"
            traced.add_submodule(name, folded(layer(source), norm))
            source.target = name
            node.replace_all_uses_with(source)
            traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def main():
    proa.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
    )
    images = proa.randn(16, 3, 12, 12) * 3 + 1
    model(images)  # gives the norms some statistics
    smaller = fold_batch_norms(model.eval())
    print(smaller.code)
    print(f"largest difference: {(smaller(images) - model(images)).abs().max():.1e}")


if __name__ == "__main__":
    main()
