"""Networks that attend to a stack over time."""

import symgrad as sg


def self_attention(x, W):
    query, key, value = W @ x
    scores = sg.einsum("nk,tnk->nt", query, sg.stack_over_time(key)) / sg.sqrt(query.shape[-1])
    weights = sg.softmax(sg.where(sg.arange(sg.steps) <= sg.time, scores, -sg.oo))
    return sg.einsum("nt,tnk->nk", weights, sg.stack_over_time(value)).reshape(-1)


class Causal(sg.Model):
    """Two layers, so that a later sweep needs the first one's weights again."""

    N, K = sg.size(), sg.size()
    W, x = sg.param(2, 3, N, K, N * K), sg.series(N * K)
    y = sg.output(self_attention(x + self_attention(x, W[0]), W[1]))
    loss = sg.sum((y - x) ** 2)


class Decoder(sg.Model):
    """It attends inside its recurrence, keeps a state as long as the source, and copies a word."""

    H, source = sg.size(), sg.clock()
    E, W, U, v = sg.param(5, H), sg.param(H, H), sg.param(H, H), sg.param(H)
    word, y = sg.series(index=5, clock=source), sg.series(H)
    h, covered = sg.state(H), sg.state(source.steps)

    memory = sg.stack_over_time(sg.tanh(E[word] + source.time / 50))
    weights = sg.output(sg.softmax(sg.tanh(memory @ U + W @ h) @ v + memory @ h - covered))
    covered.next = covered / 2 + weights
    h.next = sg.tanh(weights @ memory + y)
    copied = sg.output(sg.stack_over_time((word * 3 + source.time) % 5)[sg.time % source.steps])
    loss = sg.sum((h.next - E[copied]) ** 2)


class Jittered(sg.Model):
    """Draws that are as long as a stack, once and at each step."""

    H = sg.size()
    W, s, x = sg.param(H, H), sg.param(init=0.5), sg.series(H)

    memory = sg.normal(sg.stack_over_time(W @ x), std=s)
    context = sg.output(sg.softmax(sg.normal(memory @ x, std=s)) @ memory)
    loss = sg.sum(sg.stack_over_time(context)[0] * x)


class Folded(sg.Model):
    """Every fold over time, of values that are as long as a stack, and routines on matrices of that size."""

    H = sg.size()
    W, b, x = sg.param(H, H), sg.param(H), sg.series(H)

    memory = sg.stack_over_time(sg.tanh(W @ x)) + sg.stack_over_time(b)
    scores = memory @ x / H
    weights = sg.softmax(sg.where(sg.arange(sg.steps) <= sg.time, scores + sg.lag(scores), -sg.oo))
    table = sg.output(sg.stack_over_time(weights) + sg.tril(memory @ memory.T) / H)
    summary = sg.max_over_time(scores) + sg.first(scores) * sg.roll(sg.sum_over_time(weights), 1)
    spread = sg.expm(table / sg.steps) @ sg.pad(summary, (2, 1))[1:-2] + sg.one_hot(sg.steps // 2, sg.steps)
    loss = sg.mean(sg.sin(spread @ memory)) + sg.sum(sg.stack_over_time(sg.where(x[0] > 0, 1, 0)) * summary)
