"""Builds two OpenCL workloads by hand from their queue descriptors, and runs one after the other.

    python examples/opencl_workloads.py

A transposed convolution doubles the size of an image, and a log-softmax over its channels scores
each pixel. The value between the two never leaves the device.
"""

import proa
from proa import runtime
from proa.backends.opencl import ClLogSoftmaxWorkload, ClTransposeConvolution2dWorkload
from proa.nn import functional as F

BETA = 0.5


def main():
    backend = runtime.get_backend("opencl")
    print(f"device: {backend.device_name}")
    proa.manual_seed(0)
    weight, bias = proa.randn(8, 5, 3, 3), proa.randn(5)

    image = backend.create_handle((1, 8, 6, 6), proa.float32)
    logits = backend.create_handle((1, 5, 12, 12), proa.float32)
    scores = backend.create_handle((1, 5, 12, 12), proa.float32)

    # Making a workload validates its descriptor, builds its kernels and uploads its constants.
    upsample = ClTransposeConvolution2dWorkload(
        runtime.TransposeConvolution2dQueueDescriptor(
            inputs=[image],
            outputs=[logits],
            # Padding crops the top, left, bottom and right of the whole 13 x 13 result. Giving
            # the workload `output_shape=(12, 12)` instead would do the same.
            parameters=runtime.TransposeConvolution2dDescriptor((2, 2), padding=(1, 1, 0, 0)),
            weight=runtime.ConstTensorHandle(weight),
            bias=runtime.ConstTensorHandle(bias),
        )
    )
    score = ClLogSoftmaxWorkload(
        runtime.LogSoftmaxQueueDescriptor(
            inputs=[logits],
            outputs=[scores],
            parameters=runtime.LogSoftmaxDescriptor(dim=1, beta=BETA),
        )
    )

    differences = []
    for pixels in proa.randn(3, 1, 8, 6, 6):
        image.upload(pixels)
        upsample.execute()
        score.execute()
        eager = F.conv_transpose2d(pixels, weight, bias, stride=2, padding=1, output_padding=1)
        differences.append((scores.download() - F.log_softmax(BETA * eager, 1)).abs().max())
    print(f"largest difference from eager mode: {proa.stack(differences).max():.1e}")


if __name__ == "__main__":
    main()
