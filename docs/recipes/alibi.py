import numpy as np

import minitransformer as mt


class Alibi(mt.LanguageModel):
    """No positions are added. Each head takes its own slope times the distance off each score."""

    def forward(self, ids):
        heads, places = self.config.heads, np.arange(np.shape(ids)[1])
        slopes = 2.0 ** (-8 * np.arange(1, heads + 1) / heads)
        behind = places[:, None] - places  # (queries, keys)
        mask = np.where(behind >= 0, -slopes[:, None, None] * behind, -np.inf)
        x = self.embedding(ids)
        for layer in self.layers:
            x = layer(x, mask[None].astype(np.float32))
        return self.generator(self.norm(x))
