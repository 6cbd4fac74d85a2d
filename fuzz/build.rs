//! Generates the agent's messages, which the rewrite uses.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../proto/agent.proto");
    let agent = protox::compile(["agent.proto"], ["../proto"])?;
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(agent)?)
}
