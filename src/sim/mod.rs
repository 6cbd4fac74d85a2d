

pub mod arm;
