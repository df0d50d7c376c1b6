mod compiling;
mod execution;
mod functions;
mod generated;
mod prebuilt;
mod streams;
mod symbols;
