mod bulk;
mod damage;
mod handles;
mod types;
