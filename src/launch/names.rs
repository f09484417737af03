//! Names for runs that were given none.

use crate::store::Store;

const ADJECTIVES: &str = "amber bold brave brisk calm clear coral crisp deft eager early fair fleet fond frank fresh \
    gentle glad grand green hardy ivory jolly keen kind light lively lucid mellow merry mild neat nimble noble olive \
    plain proud quick quiet ready rosy ruby sage sharp silver sleek snug steady sunny swift tidy vivid warm wise";
const ANIMALS: &str = "badger beaver bison cod colt crane crow deer dove eagle egret elk falcon ferret finch fox gecko \
    goose gull hare hawk heron ibis jay koala lark lemur llama lynx marten mink mole moose moth newt otter owl panda \
    pike puffin quail raven robin seal shrew stoat stork swan tapir tern trout vole whale wren yak zebra";

/// A short name that no run has, and that a reaped run's branch is unlikely to have.
pub fn pick_name(store: &Store) -> String {
    let pick = |words: &'static str| fastrand::choice(words.split_whitespace().collect::<Vec<_>>()).unwrap_or("run");
    loop {
        let name = format!("{}-{}{}", pick(ADJECTIVES), pick(ANIMALS), fastrand::u16(10..1000));
        if !store.dir(&name).path().exists() {
            return name;
        }
    }
}
