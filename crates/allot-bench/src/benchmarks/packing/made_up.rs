//! Clusters and mixes of requests that have nothing to do with the public trace.

use fastrand::Rng;

use super::{Node, Pod};

const PODS: usize = 2000;

/// `count` in all, of these kinds in turn: cores, GiB, GPUs and the model.
fn nodes(count: usize, kinds: &[(u32, u32, u32, &str)]) -> Vec<Node> {
    let node = |&(cores, gib, gpu, model): &(u32, u32, u32, &str)| Node {
        cpu_milli: cores * 1000,
        memory_mib: gib << 10,
        gpu,
        model: model.into(),
    };
    kinds.iter().cycle().take(count).map(node).collect()
}

/// `milli` is its thousandths of a GPU in all.
fn pod(cores: u32, gib: u32, milli: u64, models: &str) -> Pod {
    Pod {
        cpu_milli: cores * 1000,
        memory_mib: gib << 10,
        num_gpu: milli.div_ceil(1000),
        gpu_milli: milli.min(1000),
        gpu_spec: models.into(),
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn training(rng: &mut Rng) -> Pod {
    let gpus = pick(rng, &[1, 1, 1, 1, 2, 2, 4, 8]);
    pod(gpus * pick(rng, &[4, 8, 12, 16]), gpus * pick(rng, &[32, 64, 128]), u64::from(gpus) * 1000, "")
}

fn serving(rng: &mut Rng) -> Pod {
    pod(pick(rng, &[1, 2, 4]), pick(rng, &[4, 8, 16]), pick(rng, &[150, 300, 400, 600, 700, 1000]), "")
}

fn with_preprocessing(rng: &mut Rng) -> Pod {
    if rng.u32(..4) == 0 {
        pod(pick(rng, &[8, 16, 32]), 32, 0, "")
    } else {
        pod(pick(rng, &[4, 8]), 32, pick(rng, &[500, 1000, 1000, 2000]), "")
    }
}

fn by_model(rng: &mut Rng) -> Pod {
    pod(pick(rng, &[2, 8]), 16, pick(rng, &[250, 500, 1000, 2000]), pick(rng, &["", "", "H100", "H100|A100"]))
}

/// Hardly two are alike.
fn any_size(rng: &mut Rng) -> Pod {
    let milli = if rng.bool() { rng.u64(1..20) * 50 } else { pick(rng, &[1000, 1000, 2000, 4000]) };
    pod(rng.u32(1..=20), rng.u32(2..=120), milli, "")
}

pub(super) fn mixes(machines: usize) -> Vec<(&'static str, Vec<Node>, Vec<Pod>)> {
    let mut rng = Rng::with_seed(0);
    let mut mix = |name, kinds: &[_], draw: fn(&mut Rng) -> Pod| {
        (name, nodes(machines, kinds), (0..PODS).map(|_| draw(&mut rng)).collect())
    };
    vec![
        mix("training", &[(96, 768, 8, "H100"), (64, 512, 8, "A100")], training),
        mix("serving on shares", &[(24, 128, 4, "L4")], serving),
        mix("with preprocessing on CPUs", &[(64, 512, 8, "A100"), (64, 256, 4, "A100")], with_preprocessing),
        mix(
            "some tied to a model",
            &[(96, 768, 8, "H100"), (64, 512, 8, "A100"), (48, 256, 4, "L4"), (48, 256, 4, "L4")],
            by_model,
        ),
        mix("every size different", &[(64, 512, 8, "A100"), (48, 256, 4, "A100")], any_size),
    ]
}
