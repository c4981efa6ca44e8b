"""Plausible mistakes: for each blank, pairs of a piece of the right body and what replaces it."""

WRONG = {
    "newest_first": [
        ("reverse=True", "reverse=False"),
        (
            "return sorted(seen, key=lambda node: node.number, reverse=True)",
            "return [root, *sorted(seen - {root}, key=lambda x: x.number)]",
        ),
        ("if parent and parent.number", "if parent.number"),
        ("                stack.append(parent)", "                pass"),
        ("parent.number > since", "parent.number >= since"),
    ],
    "backward": [
        ("widen(arrived[parent]) + share if parent in arrived else share", "share"),
        ("widen(arrived[parent]) + share if", "arrived[parent].__iadd__(share) if"),
        ("{root: grad}", "{root: grad * 0 + 1}"),
        ("if node.keeps_grad:", "if not node.parents:"),
        ("if not keep_graph:", "if True:"),
        ("        check_usable(node)", "        pass"),
    ],
    "add": [("(grad, grad)", "(1, 1)"), ("(grad, grad)", "grad"), ("x + y,", "x.__iadd__(y),")],
    "multiply": [
        ("(grad * y, grad * x)", "(grad * x, grad * y)"),
        ("(grad * y, grad * x)", "(y, x)"),
    ],
    "divide": [("-grad * out / y", "grad * out / y"), ("-grad * out / y", "-grad * out")],
    "exp": [("grad * out", "grad * x"), ("(grad * out,)", "(grad * out)")],
    "log": [("grad / x", "grad / np.log(x)")],
    "tanh": [("1 - out * out", "1 - x * x"), ("1 - out * out", "1 - out")],
    "relu": [("out > 0", "out >= 0"), ("out > 0, grad", "grad > 0, grad")],
    "unbroadcast": [
        ("if stretched else grad", "if False else grad"),
        ("keepdims=True", "keepdims=False"),
        ("grad.sum(axis=tuple(range(grad.ndim - len(shape))))", "grad.sum(axis=0)"),
        ("grad.sum(axis=stretched", "grad.mean(axis=stretched"),
    ],
    "reduce_sum": [
        ("np.broadcast_to(grad, shape)", "grad"),
        ("np.broadcast_to(grad, shape)", "np.ones(shape)"),
        ("keepdims=True", "keepdims=False"),
    ],
    "share_among": [(" / ties", ""), ("axis=axis, keepdims=True", "keepdims=True")],
    "transpose": [
        ("grad.transpose(inverse)", "grad.transpose(axes)"),
        ("grad.transpose(inverse)", "grad.T"),
    ],
    "matmul": [
        ("right.swapaxes(-1, -2)", "right"),
        ("left.swapaxes(-1, -2)", "left.T"),
        ("left.swapaxes(-1, -2) @ grad", "grad @ left.swapaxes(-1, -2)"),
        ("dy[..., 0] if y.ndim == 1 else dy", "dy"),
        ("if x.ndim == 1:", "if False:"),
    ],
    "getitem": [
        ("scatter_add(grad, index, shape)", "grad"),
        (
            "(scatter_add(grad, index, shape),)",
            "((z := np.zeros(shape)), z.__setitem__(index, grad))[:1]",
        ),
    ],
    "slope": [
        ("(2 * eps)", "eps"),
        ("centre - eps", "centre"),
        ("    x.data[element] = centre\n", ""),
        ("above = f().numpy().copy()", "above = f().numpy()"),
    ],
    "upstream_for": [
        ("np.random.default_rng(2017).standard_normal(shape)", "np.ones(shape)"),
        ("2017", ""),
    ],
    "agree": [
        ("abs(float(analytic) - numeric)", "float(analytic) - numeric"),
        ("rtol * abs(numeric)", "rtol"),
        ("abs(numeric)", "numeric"),
        ("np.isfinite(error) and error <=", "not error >"),
    ],
    "linear": [
        ("x @ weight.T + bias", "x @ weight + bias"),
        ("dy.T @ x", "x.T @ dy"),
        (".sum(axis=0)", ".mean(axis=0)"),
    ],
    "xavier_uniform": [
        ("6 /", "2 /"),
        ("uniform(-bound", "uniform(0"),
        ("(fan_out, fan_in))", "(fan_in, fan_out))"),
        ("streams.generator()", "np.random.default_rng(0)"),
    ],
    "sgd": [
        ("weight -= lr", "weight += lr"),
        ("weight -= lr", "weight = weight - lr"),
        ("velocity += grad", "velocity = velocity + grad"),
        ("velocity += grad", "velocity += (1 - momentum) * grad"),
    ],
    "softmax": [
        (" - x.max(axis=axis, keepdims=True)", ""),
        ("x.max(axis=axis, keepdims=True)", "x.max()"),
        ("p * (grad - (p * grad).sum(axis=axis, keepdims=True))", "grad * p * (1 - p)"),
        ("exps.sum(axis=axis", "exps.sum(axis=-1"),
    ],
    "log_softmax": [
        ("np.exp(y) * grad.sum(axis=axis, keepdims=True)", "np.exp(y) * grad"),
        (
            "shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))",
            "np.log(softmax(x, axis=axis)[0])",
        ),
    ],
    "label_smoothed_kl": [
        ("-target.entropy - ", "-"),
        ("losses.sum() / target.tokens", "losses.mean()"),
        ("target.without_padding(p_minus_t)", "p_minus_t"),
        ("grad / target.tokens", "1 / target.tokens"),
    ],
    "layer_norm": [
        (" - through_sigma", ""),
        (" - through_mean", ""),
        ("keepdims=True) + eps)", "keepdims=True)) + eps"),
        ("(centred * centred).mean(", "x.var(ddof=1, "),
        ("dn = grad * weight", "dn = grad"),
        ("grad * n, grad", "grad * x, grad"),
    ],
    "dropout": [
        ("x * keep * scale", "x * keep"),
        ("np.where(keep, grad, 0) * scale", "grad"),
        ("grad, 0) * scale", "grad, 0)"),
        ("x * keep * scale", "x * ~keep * scale"),
    ],
    "causal_mask": [
        ("length,", "length, k=-1,"),
        ("length,", "length, k=1,"),
        ("bool)", "bool).T"),
        ("dtype=bool", "dtype=float"),
    ],
    "attention_weights": [
        (" / math.sqrt(q.shape[-1])", ""),
        ("math.sqrt(q.shape[-1])", "q.shape[-1]"),
        ("math.sqrt(q.shape[-1])", "math.sqrt(k.shape[-2])"),
        ("scores = scores + mask.bias", "mask.bias"),
        ("softmax_or_zeros(scores)", "softmax(scores, axis=-1)[0]"),
    ],
    "attention": [
        ("ds = ds / math.sqrt(q.shape[-1])", "pass"),
        ("ds.swapaxes(-1, -2) @ q", "ds @ q"),
        ("dv = dropped", "dv = weights"),
        ("pull_dropout(grad @ v.swapaxes(-1, -2))", "(grad @ v.swapaxes(-1, -2),)"),
    ],
    "split_heads": [
        (
            "*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)",
            "len(x), heads, x.shape[1], -1)",
        )
    ],
    "merge_heads": [("x.swapaxes(1, 2).reshape", "x.reshape")],
    "sinusoids": [
        ("feature // 2 * 2", "feature"),
        ("feature % 2 == 0", "feature % 2 == 1"),
        ("10000 **", "1000 **"),
        (".astype(np.float32)", ""),
    ],
    "Layer.residual": [
        ("F.add_dropout(x, sublayer(norm(x))", "F.add_dropout(norm(x), sublayer(norm(x))"),
        ("if self.norm_first:", "if not self.norm_first:"),
        (
            "norm(F.add_dropout(x, sublayer(x), self.dropout, self.training))",
            "norm(x + sublayer(x))",
        ),
        ("sublayer(norm(x)), self.dropout, self.training", "sublayer(norm(x)), self.dropout"),
    ],
    "Layer.feed_forward": [
        ("self.activation,", '"relu",'),
        ("self.activation_dropout", "self.dropout"),
        ("self.linear2(hidden)", "self.linear2(hidden).detach()"),
    ],
    "TransformerEncoderLayer.forward": [
        ("mask=mask, ", ""),
        ("self.norm2", "self.norm1"),
        ("lambda x:", "lambda _:"),
        (", **passing(cache)", ""),
    ],
    "TransformerDecoderLayer.forward": [
        ("(x, memory, mask=memory_mask", "(x, mask=mask"),
        ("mask=memory_mask, ", ""),
        ("self.norm3", "self.norm2"),
        ("passing(cache)", "{}"),
    ],
    "adam": [
        ("lr / (1 - beta1**step)", "lr"),
        (" / math.sqrt(1 - beta2**step)", ""),
        ("beta1**step", "beta1"),
        ("(root + eps)", "np.sqrt(root**2 + eps)"),
        ("mean += (1 - beta1) * (grad - mean)", "mean = beta1 * mean + (1 - beta1) * grad"),
        (" * scale", ""),
    ],
    "noam_rate": [
        ("min(", "max("),
        ("warmup**-1.5", "warmup**-0.5"),
        ("factor * d_model", "d_model"),
        ("d_model**-0.5", "d_model**0.5"),
    ],
    "length_penalty": [("(offset + 1)", "6"), ("** alpha", "* alpha")],
    "greedy": [
        ("if token != special.end:", "if True:"),
        ("length < limits[live]", "length <= limits[live]"),
        ("length < limits[live]", "True"),
        ("logits[:, token] = -np.inf", "logits[:, token] = 0"),
        ("decoder.select(going, np.zeros((len(going), 1), int))", "pass"),
        ("argmax", "argmin"),
    ],
}
