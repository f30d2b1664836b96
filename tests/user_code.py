"""What a researcher might write outside the package, named in configs as `user_code:...`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import calib_jax
from calib_jax.losses import cross_entropy


def annealed_smoothing(most=0.2):
    """A loss that reads the step: label smoothing that grows over the run."""

    def loss(context, stages, batch):
        amount = most * context.step / context.num_steps
        x = batch.inputs
        for stage in stages:
            x = stage(x)
        return cross_entropy(x, optax.smooth_labels(batch.targets, amount)), {"smoothing": amount}

    return calib_jax.Method(loss=loss)


def breaks_at(step):
    def loss(context, stages, batch):
        value, info = calib_jax.Method().loss(context, stages, batch)
        return jnp.where(context.step + 1 >= step, jnp.nan, value), info

    return calib_jax.Method(loss=loss)


def dimming():
    def apply(context, batch, bucket=None):
        drawn = jax.random.randint(context.key, batch.labels.shape, 0, 2)
        buckets = drawn if bucket is None else jnp.broadcast_to(bucket, drawn.shape)
        dimmed = batch.inputs / (1 + buckets[:, None, None, None])
        return batch.replace(inputs=dimmed).with_extras(buckets=buckets)

    return calib_jax.Augmentation(num_buckets=2, apply=apply)


class Transformer(nn.Module):
    """Dropout, LayerNorm, no BatchNorm and no stages."""

    num_classes: int
    width: int = 16
    dropout: float = 0.1

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(self.width, (7, 7), 7)(x).reshape(len(x), -1, self.width)
        x += self.param("position", nn.initializers.normal(0.1), (1, *x.shape[1:]))
        attention = nn.MultiHeadDotProductAttention(2, dropout_rate=self.dropout)
        x += attention(nn.LayerNorm()(x), deterministic=not train)
        hidden = nn.gelu(nn.Dense(2 * self.width)(nn.LayerNorm()(x)))
        x += nn.Dense(self.width)(nn.Dropout(self.dropout, deterministic=not train)(hidden))
        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))


class Perceptron(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(nn.tanh(nn.Dense(16)(x.reshape(len(x), -1))))


class Layer(nn.Module):
    features: int
    hidden: bool

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(self.features)(x.reshape(x.shape[0], -1))
        return nn.tanh(nn.BatchNorm(not train)(x)) if self.hidden else x


class Staged(nn.Module):
    """Two stages, the first with BatchNorm."""

    num_classes: int

    def setup(self):
        self.stages = [Layer(8, hidden=True), Layer(self.num_classes, hidden=False)]

    def __call__(self, x, train):
        for stage in self.stages:
            x = stage(x, train)
        return x


def noisy_sgd(learning_rate):
    """An optimiser whose state holds a random key."""
    return optax.chain(optax.add_noise(1e-4, 0.5, key=jax.random.key(1)), optax.sgd(learning_rate))


def forgets_after(step):
    """Trains on wrong labels from that step on."""

    def prepare(context, batch):
        return batch.replace(
            targets=jnp.roll(batch.targets, jnp.int32(context.step >= step), axis=1)
        )

    return calib_jax.Method(prepare=prepare)


class Dropping(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.tanh(nn.BatchNorm(not train)(nn.Dense(16)(x.reshape(len(x), -1))))
        return nn.Dense(self.num_classes, name="head")(nn.Dropout(0.2, deterministic=not train)(x))


class Remembering(nn.Module):
    """Keeps the brightness of its inputs in a collection: by row, or as a running mean."""

    num_classes: int
    writes_rows: bool = True

    @nn.compact
    def __call__(self, x, train):
        x, seen = x.reshape(len(x), -1), self.variable("memory", "seen", jnp.zeros, 784)
        if train and self.writes_rows:
            seen.value = seen.value.at[x.argmax(axis=1)].set(x.mean(axis=1))
        elif train:
            seen.value = 0.9 * seen.value + 0.1 * x.mean(axis=0)
        return nn.Dense(self.num_classes)(x)


def scaled():
    return calib_jax.Method(init_params=lambda key, data_info: 1)


def frozen():
    return lambda step: 0.0


def negated():
    def run(trained):
        test = trained.examples()
        return trained.score(trained.logits(-test.inputs), test.labels)

    return calib_jax.Evaluation(name="negated", run=run)


def print_epoch(record):
    print(f"Epoch {record['epoch']} was reported.")


class Pixels(nn.Module):
    """Its features are the pixels, at half the size."""

    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(nn.avg_pool(x, (2, 2), (2, 2)).reshape(x.shape[0], -1))


def darkness(logits, features):
    return -features.mean(axis=1)


def one_number(logits, features):
    return logits.mean()
