"""One training step on two replicas, traced and eagerly. A script, because devices are set up once in a process."""

import json
import sys

import numpy as np
import tensorflow as tf

import tfops

if sys.argv[1] == "mirrored":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
else:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
assert strategy.num_replicas_in_sync == 2

halves = np.arange(24, dtype=np.float32).reshape(2, 2, 3, 2) / 24
batch = strategy.experimental_distribute_values_from_function(
    lambda context: tf.constant(halves[context.replica_id_in_sync_group])
)


def trained(wrap):
    with strategy.scope():
        kernel = tf.Variable([[1.0, 2.0], [3.0, 4.0]], aggregation=tf.VariableAggregation.SUM)

    def step(x):
        with tf.GradientTape() as tape:
            y = tfops.replication_pad1d(x @ kernel, (2, 1), data_format="channels_last")
            y = tfops.stack(tfops.chunk(tfops.repeat_interleave(y, [1, 2], 2), 2, 1), 1)
            y = tfops.index_select(tfops.roll(y, 1, 2), 1, [1, 1, 0])
            loss = tf.reduce_sum(y**2) / 4
        kernel.assign_sub(0.01 * tape.gradient(loss, kernel))

    wrap(lambda: strategy.run(step, (batch,)))()
    return kernel.numpy().tolist()


print(json.dumps([trained(tf.function), trained(lambda eager: eager)]))
