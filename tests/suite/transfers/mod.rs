mod bulk;
mod damage;
mod handles;
mod parts;
mod types;
