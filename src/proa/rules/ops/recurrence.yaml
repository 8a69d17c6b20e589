# A recurrent layer over a whole sequence, so that a program does not grow with its length.
#
# `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU". `input` is (steps, batch, blocks * size), and is
# already projected. Only an LSTM has cells; for the others they have no elements. `gates` keeps what
# the gradient needs: an LSTM's (input, forget, candidate, output), and a GRU's (reset, update,
# candidate, the state's share in the candidate). From its length on, a sequence keeps its state, and
# its gates are 0.

- define: |
    def part(blocks: Tensor, position: int, size: int) -> Tensor:
        return slice(blocks, -1, position * size, (position + 1) * size, 1)

    def while_running(lengths: Tensor | None, step: int, running: Tensor, ended: Tensor) -> Tensor:
        return running if lengths is None else where(unsqueeze(lengths, 1) > step, running, ended)

    def with_step(sequence: Tensor, step: Tensor, in_front: bool) -> Tensor:
        count = sequence.shape[0]
        room = zeros((count + 1,) + step.shape, step.dtype)
        moved = slice_scatter(room, sequence, 0, 1 if in_front else 0, 1)
        return slice_scatter(moved, unsqueeze(step, 0), 0, 0 if in_front else count, 1)

    def with_part(blocks: Tensor, position: int, block: Tensor) -> Tensor:
        return slice_scatter(blocks, block, -1, position * block.shape[-1], 1)

    def joined(a: Tensor, b: Tensor, c: Tensor, d: Tensor | None) -> Tensor:
        room = zeros((a.shape[0], (3 if d is None else 4) * a.shape[1]), a.dtype)
        three = with_part(with_part(with_part(room, 0, a), 1, b), 2, c)
        return three if d is None else with_part(three, 3, d)

    def states_before(states: Tensor, initial: Tensor, reverse: bool) -> Tensor:
        start = 1 if reverse else 0
        return slice(with_step(states, initial, not reverse), 0, start, start + states.shape[0], 1)

    def cell_step(fed: Tensor, mixed: Tensor, h: Tensor, c: Tensor, mode: str) -> tuple[Tensor, Tensor, Tensor]:
        n = h.shape[1]
        total = fed + mixed
        if mode == "LSTM":
            admit = sigmoid(part(total, 0, n))
            forget = sigmoid(part(total, 1, n))
            candidate = tanh(part(total, 2, n))
            show = sigmoid(part(total, 3, n))
            kept = forget * c + admit * candidate
            return show * tanh(kept), kept, joined(admit, forget, candidate, show)
        if mode == "GRU":
            reset = sigmoid(part(total, 0, n))
            update = sigmoid(part(total, 1, n))
            candidate = tanh(part(fed, 2, n) + reset * part(mixed, 2, n))
            return candidate + update * (h - candidate), c, joined(reset, update, candidate, part(mixed, 2, n))
        return (tanh(total) if mode == "RNN_TANH" else relu(total)), c, c

    def cell_step_back(
        dh: Tensor, dc: Tensor, d_gates: Tensor, gates: Tensor, h: Tensor, c: Tensor, h_before: Tensor, c_before: Tensor, mode: str
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # The gradients of cell_step's fed, mixed, h and c.
        n = h.shape[1]
        if mode == "LSTM":
            admit = part(gates, 0, n)
            forget = part(gates, 1, n)
            candidate = part(gates, 2, n)
            show = part(gates, 3, n)
            shown = tanh(c)
            d_kept = dc + tanh_grad(dh * show, shown)
            d_total = joined(
                sigmoid_grad(part(d_gates, 0, n) + d_kept * candidate, admit),
                sigmoid_grad(part(d_gates, 1, n) + d_kept * c_before, forget),
                tanh_grad(part(d_gates, 2, n) + d_kept * admit, candidate),
                sigmoid_grad(part(d_gates, 3, n) + dh * shown, show),
            )
            return d_total, d_total, zeros(h.shape, h.dtype), d_kept * forget
        if mode == "GRU":
            reset = part(gates, 0, n)
            update = part(gates, 1, n)
            candidate = part(gates, 2, n)
            d_candidate = tanh_grad(part(d_gates, 2, n) + dh * (1 - update), candidate)
            d_reset = sigmoid_grad(part(d_gates, 0, n) + d_candidate * part(gates, 3, n), reset)
            d_update = sigmoid_grad(part(d_gates, 1, n) + dh * (h_before - candidate), update)
            d_fed = joined(d_reset, d_update, d_candidate, None)
            return d_fed, with_part(d_fed, 2, part(d_gates, 3, n) + d_candidate * reset), dh * update, dc
        d_sum = tanh_grad(dh, h) if mode == "RNN_TANH" else relu_grad(dh, h)
        return d_sum, d_sum, zeros(h.shape, h.dtype), dc

    def through_time(
        grad_hiddens: Tensor, grad_cells: Tensor, grad_gates: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor,
        lengths: Tensor | None, mode: str, reverse: bool, hiddens: Tensor, cells: Tensor, gates: Tensor, wanted: str
    ) -> Tensor:
        steps = hiddens.shape[0]
        hiddens_before = states_before(hiddens, hidden, reverse)
        cells_before = states_before(cells, cell, reverse)
        dh = zeros(hidden.shape, hidden.dtype)
        dc = zeros(cell.shape, cell.dtype)
        found = zeros((0, hidden.shape[0], weight.shape[0]), hidden.dtype)
        for i in range(steps):
            t = i if reverse else steps - 1 - i
            dh = dh + select(grad_hiddens, 0, t)
            dc = dc + select(grad_cells, 0, t)
            d_fed, d_mixed, d_direct, d_cell = cell_step_back(
                dh, dc, select(grad_gates, 0, t), select(gates, 0, t), select(hiddens, 0, t), select(cells, 0, t),
                select(hiddens_before, 0, t), select(cells_before, 0, t), mode,
            )
            dh = while_running(lengths, t, d_direct + matmul(d_mixed, weight), dh)
            dc = while_running(lengths, t, d_cell, dc)
            found = with_step(found, while_running(lengths, t, d_fed if wanted == "input" else d_mixed, 0), not reverse)
        if wanted == "weight":
            return matmul(transpose(as_rows(found), 0, 1), as_rows(hiddens_before))
        return dh if wanted == "hidden" else dc if wanted == "cell" else found

- op: recurrence
  doc: The states of an RNN, GRU or LSTM at every step, from its projected inputs and first state.
  args: (Tensor input, Tensor hidden, Tensor cell, Tensor weight, Tensor bias, Tensor? lengths, str mode, bool reverse)
  returns: [hiddens, cells, gates]
  infer: |
    check(mode == "LSTM" or mode == "GRU" or mode == "RNN_TANH" or mode == "RNN_RELU", f"mode {mode} is unknown", ValueError)
    check(input.ndim == 3 and weight.ndim == 2, f"input {input.shape} needs three dimensions, and weight {weight.shape} two")
    check_float("input", input.dtype)
    size = weight.shape[1]
    blocks = 4 if mode == "LSTM" else 3 if mode == "GRU" else 1
    cell_size = size if mode == "LSTM" else 0
    check_type("weight", weight, TensorType((blocks * size, size), input.dtype))
    check_type("input", input, TensorType(input.shape[:2] + (blocks * size,), input.dtype))
    check_type("hidden", hidden, TensorType((input.shape[1], size), input.dtype))
    check_type("cell", cell, TensorType((input.shape[1], cell_size), input.dtype))
    check_bias(bias, input, blocks * size)
    if lengths is not None:
        check_type("lengths", lengths, TensorType(input.shape[1:2], int64))
    return (
        TensorType(input.shape[:2] + (size,), input.dtype),
        TensorType(input.shape[:2] + (cell_size,), input.dtype),
        TensorType(input.shape[:2] + (0 if blocks == 1 else 4 * size,), input.dtype),
    )
  kernel: recurrence
  composite: |
    steps = input.shape[0]
    hs = zeros((0,) + hidden.shape, input.dtype)
    cs = zeros((0,) + cell.shape, input.dtype)
    gs = zeros((0, hidden.shape[0], 4 * hidden.shape[1] if mode == "LSTM" or mode == "GRU" else 0), input.dtype)
    h = hidden
    c = cell
    for i in range(steps):
        t = steps - 1 - i if reverse else i
        new_h, new_c, new_gates = cell_step(select(input, 0, t), linear(h, weight, bias), h, c, mode)
        h = while_running(lengths, t, new_h, h)
        c = while_running(lengths, t, new_c, c)
        hs = with_step(hs, h, reverse)
        cs = with_step(cs, c, reverse)
        gs = with_step(gs, while_running(lengths, t, new_gates, 0), reverse)
    return hs, cs, gs
  backward:
    input: through_time(grad_hiddens, grad_cells, grad_gates, hidden, cell, weight, lengths, mode, reverse, hiddens, cells, gates, "input")
    hidden: through_time(grad_hiddens, grad_cells, grad_gates, hidden, cell, weight, lengths, mode, reverse, hiddens, cells, gates, "hidden")
    cell: through_time(grad_hiddens, grad_cells, grad_gates, hidden, cell, weight, lengths, mode, reverse, hiddens, cells, gates, "cell")
    weight: through_time(grad_hiddens, grad_cells, grad_gates, hidden, cell, weight, lengths, mode, reverse, hiddens, cells, gates, "weight")
    bias: through_time(grad_hiddens, grad_cells, grad_gates, hidden, cell, weight, lengths, mode, reverse, hiddens, cells, gates, "bias")
  backward_fast: recurrence_grad
  fast_for: [input, hidden, cell, weight, bias]
