"""TensorFlow's ParameterServerStrategy, with a custom loop: a coordinator, a parameter server and workers.

As its guide advises, one scheduled function takes many steps. Workers deduplicate and prefetch in tf.data, and the
dense weights are one variable, so that a step makes few transfers.

TensorFlow's servers listen on every interface, so this runs in a network namespace that has only loopback.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time

import numpy as np
import workload

FIRST_PORT = 20_000  # Every port is free in the namespace.


def start_again_confined():
    with_loopback = ["sh", "-c", 'PATH=$PATH:/usr/sbin; ip link set lo up && exec "$@"', "sh"]
    again = [sys.executable, *sys.argv, "--confined"]
    os.execvp("unshare", ["unshare", "--map-root-user", "--net", *with_loopback, *again])


def serve(cluster, role, index, threads):
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads)
    tf.distribute.Server(tf.train.ClusterSpec(cluster), job_name=role, task_index=index, config=config).join()


def make_gradients(tf, work, compiled):
    """The loss and its gradients, as a function of the flat weights, the embedded ids, the dense values and labels."""
    shapes = {name: start.shape for name, start in work.start_weights().items()}
    model = work.model

    def loss_of(weights, embedded, dense, labels):
        def linear(values, name):
            return tf.nn.bias_add(tf.matmul(values, weights[name], transpose_b=True), weights[f"{name}_bias"])

        top = features = tf.concat([embedded, dense], 1) if dense.shape[1] else embedded
        for layer in range(len(model["mlp"])):
            top = tf.nn.relu(linear(top, f"mlp{layer}"))
            if model["dropout"]:
                top = tf.nn.dropout(top, model["dropout"])
        if model["cross_layers"]:
            crossed = features
            for layer in range(model["cross_layers"]):
                scales = tf.matmul(crossed, weights[f"cross{layer}"], transpose_b=True)
                crossed = tf.nn.bias_add(features * scales + crossed, weights[f"cross{layer}_bias"])
            top = tf.concat([crossed, top], 1)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, linear(top, "output")[:, 0]))

    def gradients(flat, embedded, dense, labels):
        with tf.GradientTape() as tape:
            tape.watch([flat, embedded])
            parts = zip(shapes.items(), tf.split(flat, [int(np.prod(shape)) for shape in shapes.values()]), strict=True)
            loss = loss_of({name: tf.reshape(part, shape) for (name, shape), part in parts}, embedded, dense, labels)
        return loss, *tape.gradient(loss, [flat, embedded])

    return tf.function(gradients, jit_compile=True, autograph=False) if compiled else gradients


def make_reader(tf, work, folder):
    """Workers have no memory in common with this process, so each batch becomes files in the page cache."""
    arrays = {"ids": work.ids, "dense": work.dense, "labels": work.labels}
    for name, batches in arrays.items():
        for step, batch in enumerate(batches):
            batch.tofile(f"{folder}/{name}-{step}")
    layouts = {name: (batches.dtype, batches.shape[1:]) for name, batches in arrays.items()}

    def read(step):
        def load(name):
            dtype, shape = layouts[name]
            content = tf.io.read_file(tf.strings.join([f"{folder}/{name}-", tf.strings.as_string(step)]))
            return tf.reshape(tf.io.decode_raw(content, dtype), shape)

        return *tf.unique(tf.reshape(load("ids"), [-1])), load("dense"), load("labels")

    return read


def coordinate(cluster, work, arguments, folder):
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(cluster), rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        rows, weights = tf.Variable(work.start_rows()), tf.Variable(work.flat_start_weights())
        squares, first_moment, second_moment = (tf.Variable(tf.zeros(each.shape)) for each in (rows, weights, weights))
        updates = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
    gradients, read = make_gradients(tf, work, arguments.compile), make_reader(tf, work, folder)

    def step(distinct, inverse, dense, labels):
        embedded = tf.reshape(tf.gather(tf.gather(rows, distinct), inverse), [work.batch_size, -1])
        loss, of_weights, of_embedded = gradients(tf.identity(weights), embedded, dense, labels)
        of_rows = tf.math.unsorted_segment_sum(tf.reshape(of_embedded, [-1, rows.shape[1]]), inverse, tf.size(distinct))
        with tf.device(weights.device):
            tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=rows.handle,
                accum=squares.handle,
                lr=work.sparse_lr,
                epsilon=workload.ADAGRAD_EPSILON,
                grad=of_rows,
                indices=distinct,
            )
            count = updates.assign_add(1.0)
            tf.raw_ops.ResourceApplyAdam(
                var=weights.handle,
                m=first_moment.handle,
                v=second_moment.handle,
                beta1_power=0.9**count,
                beta2_power=0.999**count,
                lr=work.dense_lr,
                beta1=0.9,
                beta2=0.999,
                epsilon=1e-8,
                grad=of_weights,
            )
        return loss

    @tf.function
    def train(first, end):
        steps = tf.range(first, end, arguments.trainers)
        batches = iter(tf.data.Dataset.from_tensor_slices(steps).map(read).prefetch(2))
        losses = tf.TensorArray(tf.float32, tf.size(steps), element_shape=[])
        for index in tf.range(tf.size(steps)):
            losses = losses.write(index, strategy.run(step, next(batches)))
        stacked = losses.stack()
        with tf.control_dependencies([stacked]):
            return stacked, tf.timestamp()

    stopwatch = workload.Stopwatch(work)
    for first, end in ((0, work.warmup_steps), (work.warmup_steps, work.steps)):
        firsts = range(first, min(first + arguments.trainers, end))
        results = [coordinator.schedule(train, (tf.constant(each), tf.constant(end))) for each in firsts]
        coordinator.join()
        losses, ended = zip(*coordinator.fetch(results), strict=True)
        # The coordinator can hear of a long call's end many seconds late, so the workers say when it was.
        stopwatch.count(*np.concatenate(losses), seconds_ago=time.time() - max(ended))
    stopwatch.print_report()


def main():
    parser = workload.options(__doc__)
    parser.add_argument("--trainers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=workload.CORES, help="of each trainer")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.confined:
        start_again_confined()
    os.environ.update(GRPC_FAIL_FAST="use_caller", TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="1")
    addresses = [f"127.0.0.1:{FIRST_PORT + task}" for task in range(1 + arguments.trainers)]
    cluster = {"ps": addresses[:1], "worker": addresses[1:]}
    tasks = [("ps", 0, workload.CORES), *(("worker", index, arguments.threads) for index in range(arguments.trainers))]
    forking = multiprocessing.get_context("fork")
    servers = [forking.Process(target=serve, args=(cluster, *task), daemon=True) for task in tasks]
    for server in servers:
        server.start()
    with tempfile.TemporaryDirectory() as folder:
        coordinate(cluster, workload.Workload(arguments), arguments, folder)
    for server in servers:
        server.kill()
        server.join()
    os._exit(0)  # TensorFlow would go on calling its servers, which have no way to stop.


if __name__ == "__main__":
    main()
